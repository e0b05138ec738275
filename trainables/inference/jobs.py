"""The work that executors do with trained networks. A job's last argument is the resources that it may use.

Each imports what it needs when it is called: torch takes seconds to load, and a cluster's driver needs none.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from coteach.core.storage import Location
from coteach.data.cache import fetch
from coteach.data.prepared import PreparedData, SplitName
from coteach.quality.label_audit import Verdict
from coteach.quality.metrics import Metric
from coteach.quality.network_audit import judge
from coteach.quality.noise import Beliefs
from coteach.quality.outlier_detector import OutlierDetector
from coteach.quality.types import Predictions
from trainables.specs import Answers, Architecture, EnsembleSpec, Precision, SelectionRule

if TYPE_CHECKING:
    import torch


Rows = Literal["train", "val"] | tuple[int, int]
"""A split, or fold I of so many of train. The unlabelled images follow train's, and are in no fold."""


def claim_device(resources: dict[str, float], for_training: bool = False) -> "torch.device":
    """Only training may round to TF32."""
    from coteach.networks.devices import claim

    return claim(int(resources["CPU"]), on_gpu=bool(resources.get("GPU")), tf32=for_training)


def encode_rows(
    architecture: Architecture,
    weights: Location,
    data: Location,
    cache: Path | None,
    split: SplitName,
    rows: range | np.ndarray,
    resources: dict[str, float],
    *,
    is_fast: bool = False,
    fingerprint: str | None = None,
) -> tuple[np.ndarray, Precision]:
    """A frozen backbone's features of these rows. Given the weights' fingerprint, a CPU keeps the network."""
    from coteach.networks.features import FeatureExtractor, cpu_extractor
    from coteach.networks.members import Encoder
    from coteach.networks.streaming import stream

    images, device = PreparedData(fetch(data, cache)).split(split), claim_device(resources)
    if fingerprint and device.type == "cpu":
        extract = cpu_extractor(architecture, weights, fingerprint, is_fast)
    else:
        extract = FeatureExtractor(Encoder(architecture, weights), device, is_fast)
    chunks = (np.array(rows[at : at + extract.chunk_size]) for at in range(0, len(rows), extract.chunk_size))
    return np.concatenate(
        list(extract(stream(images, chunks, device), int(resources["CPU"])))
    ), extract.precision


def predict_from_pixels(
    ensemble: EnsembleSpec,
    weights: Location,
    data: Location,
    cache: Path | None,
    rows: np.ndarray,
    resources: dict[str, float],
) -> np.ndarray:
    """The probabilities of these validation images, by heads on a frozen backbone's exact features."""
    import torch

    from coteach.networks.prediction import load_ensemble

    heads = load_ensemble(ensemble).requires_grad_(False)
    features_ND, _ = encode_rows(heads.architecture, weights, data, cache, "val", rows, resources)
    return heads(torch.from_numpy(features_ND)).numpy()


def predict_split(
    ensemble: EnsembleSpec, data: Location, cache: Path | None, split: SplitName, resources: dict[str, float]
) -> Predictions:
    from coteach.networks.prediction import load_ensemble, predict

    images = PreparedData(fetch(data, cache)).split(split)
    return predict(load_ensemble(ensemble), images, claim_device(resources))


def classify_split(
    ensemble: EnsembleSpec, data: Location, cache: Path | None, split: SplitName, resources: dict[str, float]
) -> Answers:
    from coteach.networks.prediction import classify, load_ensemble

    images = PreparedData(fetch(data, cache)).split(split)
    return classify(load_ensemble(ensemble), images, claim_device(resources))


def predict_val(
    ensembles: list[EnsembleSpec], data: Location, cache: Path | None, resources: dict[str, float]
) -> np.ndarray:
    """Each ensemble's probabilities of every validation image."""
    from coteach.networks.prediction import all_probabilities, load_ensemble

    val, device = PreparedData(fetch(data, cache)).split("val"), claim_device(resources)
    return np.stack([all_probabilities(load_ensemble(ensemble), val, device) for ensemble in ensembles])


def count_agreement(
    checkpoints: list[Location],
    data: Location,
    cache: Path | None,
    labels: Location | None,
    rows: np.ndarray,
    resources: dict[str, float],
) -> list[float]:
    """For each checkpoint, the share of these training images whose given label it predicts."""
    from coteach.networks.prediction import classify, load_ensemble

    train, device = (
        PreparedData(fetch(data, cache)).split("train").with_labels(labels),
        claim_device(resources),
    )
    networks = (load_ensemble(EnsembleSpec(checkpoints={file: 1})) for file in checkpoints)
    return [float((classify(x, train, device, rows).labels == train.labels[rows]).mean()) for x in networks]


def form_beliefs(
    ensemble: EnsembleSpec,
    data: Location,
    cache: Path | None,
    labels: Location | None,
    about: Rows,
    resources: dict[str, float],
) -> Beliefs:
    from coteach.networks.prediction import all_probabilities, load_ensemble
    from trainables.inference.beliefs import CalibratedPredictor

    prepared, network, device = (
        PreparedData(fetch(data, cache)),
        load_ensemble(ensemble),
        claim_device(resources),
    )
    believer = CalibratedPredictor(
        network, all_probabilities(network, prepared.split("val"), device), prepared, device
    )
    split = prepared.split("val") if about == "val" else prepared.to_relabel(labels)
    return believer.believe(
        split, np.arange(len(split)) if isinstance(about, str) else split.fold_rows(*about)
    )


def judge_labels(
    beliefs: Beliefs,
    labels_N: np.ndarray,
    classes: int,
    trusted_N: np.ndarray,
    scenes_N: np.ndarray | None,
    is_calibrated: bool,
    resources: dict[str, float],
) -> Verdict:
    return judge(beliefs, labels_N, classes, trusted_N, scenes_N, is_calibrated)


def fit_trusted_only(data: Location, cache: Path | None, resources: dict[str, float]) -> Predictions:
    from trainables.inference.trusted_only import predict_from_trusted

    features = PreparedData(fetch(data, cache))
    return predict_from_trusted(features.split("val"), features.split("test"))


def score_kept_features(
    checkpoints: list[Location],
    data: Location,
    cache: Path | None,
    metric: Metric,
    resources: dict[str, float],
) -> list[tuple[str, np.ndarray]]:
    """The compression of each checkpoint's first member, and its validation score for every k."""
    from coteach.networks.checkpoints import Checkpoint
    from trainables.inference.diagnosis import scores_by_kept_features

    val, device = PreparedData(fetch(data, cache)).split("val"), claim_device(resources)
    members = (Checkpoint.load(file).members()[0] for file in checkpoints)
    return [(m.spec.compression, scores_by_kept_features(m, val, metric, device)) for m in members]


def measure_kept_shares(
    pair: Location,
    data: Location,
    cache: Path | None,
    labels: Location | None,
    selection: tuple[int, int, float, SelectionRule],
    resources: dict[str, float],
) -> np.ndarray:
    from coteach.networks.checkpoints import Checkpoint
    from trainables.inference.diagnosis import kept_shares

    train = PreparedData(fetch(data, cache)).split("train").with_labels(labels)
    return kept_shares(Checkpoint.load(pair).members(), train, *selection, claim_device(resources))


def export_program(
    ensemble: EnsembleSpec,
    stored_size: int,
    weights: Location | None,
    resources: dict[str, float],
    *,
    outlier_detector: "OutlierDetector | None" = None,
) -> tuple[bytes, str]:
    """The ensemble as a `.pt2` archive, and the version of torch that wrote it."""
    import torch

    from coteach.networks.prediction import load_ensemble
    from coteach.serving.export import export_ensemble

    torch.set_num_threads(int(resources["CPU"]))
    return export_ensemble(load_ensemble(ensemble), stored_size, weights, outlier_detector), str(
        torch.__version__
    )
