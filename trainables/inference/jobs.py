"""The work that executors do with trained networks.

Each job imports torch when it is called: that takes seconds, and a cluster's driver needs none.
"""

from collections.abc import Sequence

import numpy as np

from coteach.auditing.teacher import computing
from coteach.core.executor import Allocation
from coteach.core.storage import Location
from coteach.data.image_table import ImageTable
from coteach.data.run_data import RunData
from coteach.networks.specs import EncoderSpec, EnsembleSpec, MemberSpec
from coteach.quality.blending import Blend, View
from coteach.quality.linear import LinearModel
from coteach.quality.metrics import Metric
from coteach.quality.noise import Beliefs
from coteach.quality.outlier_detector import OutlierDetector
from coteach.quality.sampling import grouping_by
from coteach.quality.teacher import Classifier
from coteach.quality.types import Labels
from coteach.quality.views import evenly_blended, keeps_the_class
from trainables.specs import SelectionRule


def classify_images(
    ensemble: EnsembleSpec, data: RunData, images: ImageTable, allocation: Allocation
) -> tuple[Labels, np.ndarray]:
    """Each image's likeliest class, and its probability."""
    from coteach.networks.devices import claim
    from coteach.networks.prediction import classify, load_ensemble

    return classify(load_ensemble(ensemble), data, images, claim(allocation))


def predict_images(
    ensemble: EnsembleSpec, data: RunData, images: ImageTable, allocation: Allocation
) -> np.ndarray:
    """[N, C], so for few images only."""
    from coteach.networks.devices import claim
    from coteach.networks.prediction import all_probabilities, load_ensemble

    return all_probabilities(load_ensemble(ensemble), data, images, claim(allocation))


def predict_from_pixels(
    ensemble: EnsembleSpec, data: RunData, images: ImageTable, allocation: Allocation
) -> np.ndarray:
    """The same, but with frozen encoders' exact features in place of the cached ones."""
    from coteach.networks.devices import claim, place
    from coteach.networks.prediction import in_batches, load_ensemble
    from coteach.serving.export import FromPixels

    members, device = load_ensemble(ensemble), claim(allocation)
    network = place(FromPixels(members, data.weights).eval().requires_grad_(False), device)
    batches = in_batches(data.open(images), min(x.images_a_batch for x in members.encoders), device)
    return np.concatenate([network(images_BHWC).cpu().numpy() for images_BHWC in batches])


def try_symmetries(
    encoder: EncoderSpec, data: RunData, images: ImageTable, allocation: Allocation
) -> tuple[bool | None, bool | None]:
    """Whether mirroring keeps these images' classes, and whether a quarter turn does, by a frozen encoder."""
    from coteach.networks.devices import claim
    from coteach.networks.features import FeatureExtractor
    from coteach.networks.members import Encoder
    from coteach.networks.prediction import in_batches

    device, found = claim(allocation), list[np.ndarray]()
    extract = FeatureExtractor(Encoder(encoder, data.weights[encoder.id]), device, is_fast=True)
    for change in lambda x: x, lambda x: x.flip(2), lambda x: x.rot90(1, (1, 2)):
        batches = map(change, in_batches(data.open(images), extract.chunk_size, device))
        found += extract(batches, int(allocation["CPU"]))
    with computing({"CPU": allocation["CPU"]}):
        blended = evenly_blended({encoder.id: View(np.concatenate(found), encoder.widths)})
        if blended is None:
            return None, None
        originals, *changed = np.split(blended[:], 3)
        mirrors, turns = (
            keeps_the_class(originals, x, images.labels_N, grouping_by(images.scenes_N)) for x in changed
        )
    return mirrors, turns


def form_beliefs(
    ensemble: EnsembleSpec, data: RunData, images: ImageTable, allocation: Allocation
) -> Beliefs:
    from coteach.networks.devices import claim
    from coteach.networks.prediction import all_probabilities, inputs_of, load_ensemble
    from trainables.inference.beliefs import CalibratedPredictor

    network, val, device = load_ensemble(ensemble), data.images().of("val"), claim(allocation)
    predictor = CalibratedPredictor(network, all_probabilities(network, data, val, device), val, device)
    return predictor.believe(inputs_of(network, data, images, device), images.labels_N)


def score_kept_features(
    checkpoint: Location, data: RunData, metric: Metric, allocation: Allocation
) -> tuple[str, np.ndarray]:
    """The compression of a checkpoint's first member, and its validation score for every k."""
    from coteach.networks.checkpoints import Checkpoint
    from coteach.networks.devices import claim
    from trainables.inference.diagnosis import scores_by_kept_features

    member = Checkpoint.load(checkpoint).members()[0]
    val = data.open(data.images().of("val"), member.spec.encoder.input)
    return member.spec.compression, scores_by_kept_features(member, val, metric, claim(allocation))


def measure_kept_shares(
    pair: Location, data: RunData, selection: tuple[int, int, float, SelectionRule], allocation: Allocation
) -> np.ndarray:
    from coteach.networks.checkpoints import Checkpoint
    from coteach.networks.devices import claim
    from trainables.inference.diagnosis import kept_shares

    members = Checkpoint.load(pair).members()
    train = data.open(data.images().of("train").as_pre_cleaned(), members[0].spec.encoder.input)
    return kept_shares(members, train, *selection, claim(allocation))


def save_fitted(
    model: Classifier | LinearModel,
    encoders: Sequence[EncoderSpec],
    blend: Blend | None,
    file: Location,
    allocation: Allocation,
) -> int:
    """As a checkpoint. Returns the number of features below its head."""
    from coteach.networks.fitted_members import as_member, save_member

    save_member(member := as_member(model, encoders, blend), file)
    return member.kept_features


def carry_over(
    checkpoint: Location,
    member: MemberSpec,
    earlier_rows_C: Sequence[int],
    file: Location,
    allocation: Allocation,
) -> bool:
    """Saves another run's network as this `member`. False if it is built in another way.

    `earlier_rows_C` is each class's number in that run, or -1 for a new class, which starts untrained.
    """
    import torch

    from coteach.networks.checkpoints import Checkpoint
    from coteach.networks.fitted_members import save_member
    from coteach.networks.members import Member

    (old,), new, rows_C = Checkpoint.load(checkpoint).members(), Member(member), torch.tensor(earlier_rows_C)
    tensors = old.state_dict()
    for name in "head.weight", "head.bias":
        tensors[name] = torch.cat([tensors[name], tensors[name].mean(0, keepdim=True)])[rows_C]
    shapes = ({name: x.shape for name, x in found.items()} for found in (tensors, new.state_dict()))
    if old.spec.encoder.backbone != member.encoder.backbone or next(shapes) != next(shapes):
        return False
    new.load_state_dict(tensors)
    save_member(new, file)
    return True


def export_ensemble(
    ensemble: EnsembleSpec,
    data: RunData,
    stored_size: int,
    detector: tuple[EncoderSpec, OutlierDetector] | None,
    allocation: Allocation,
) -> tuple[bytes, str]:
    """The ensemble as a `.pt2` archive, and the version of torch that wrote it."""
    import torch

    from coteach.networks.prediction import load_ensemble
    from coteach.serving.export import FromPixels, export_program

    torch.set_num_threads(int(allocation["CPU"]))
    network = FromPixels(load_ensemble(ensemble), data.weights, detector)
    return export_program(network, stored_size), str(torch.__version__)
