"""The executors' work on a pretrained backbone's features: teachers and linear models.

A job's last argument is the resources that it may use.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from coteach.core.files import read_array
from coteach.core.storage import Location
from coteach.data.cache import fetch
from coteach.data.prepared import PreparedData, Split
from coteach.data.thumbnails import thumbnails
from coteach.quality.inspection import Inspection, inspect
from coteach.quality.kernel import CPU, Device
from coteach.quality.linear import LinearModel, LinearModels
from coteach.quality.metrics import Metric
from coteach.quality.noise import Labels, Mask
from coteach.quality.teacher import Classifier, Teaching, teach
from coteach.quality.types import UNLABELLED
from coteach.quality.votes import Votes
from trainables.inference.jobs import claim_device
from trainables.specs import Architecture

PIXEL_FEATURES_SIDE = 16


@dataclass(frozen=True)
class Features:
    folder: Location
    cache: Path | None
    labels: Location | None
    """A file that replaces the train split's labels."""
    votes: Location | None = None
    """A file with the three rows of `Votes`, about train, val and the outliers."""
    metric: Metric = "accuracy"

    def votes_about(self, images: int) -> Votes | None:
        """About the first so many."""
        votes = Votes(*read_array(self.votes)) if self.votes else None
        return votes and votes.take(votes.rows_V < images)

    def open(self) -> tuple[PreparedData, Split]:
        data = PreparedData(fetch(self.folder, self.cache))
        return data, data.split("train").with_labels(self.labels)


@dataclass(frozen=True)
class SplitEmbeddings:
    """A split's features. Where it holds images, thumbnails stand in for them."""

    split: Split

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if len(self.split.item_shape) == 1:
            return self.split.gather(rows)
        small = thumbnails(self.split, rows, min(self.split.item_shape[0], PIXEL_FEATURES_SIDE))
        return small.reshape(len(small), -1)


def inspect_features(
    features: Features,
    rows: Labels,
    trusted_N: Mask,
    clusters_N: Labels,
    finds_scenes: bool,
    finds_outliers: bool,
    resources: dict[str, float],
) -> Inspection:
    """Of these rows of train, val and the unlabelled images."""
    images = features.open()[0].joined(["val", "unlabelled"]).take(rows)
    with threadpool_limits(max(1, int(resources["CPU"])), "blas"):
        return inspect(
            SplitEmbeddings(images), images.labels, trusted_N, clusters_N, finds_scenes, finds_outliers
        )


def teach_without_val(
    features: Features, trusted_N: Mask, previous_N: Labels, resources: dict[str, float]
) -> Teaching:
    """The arrays are those of `teach`. They cover train, val and the outliers, here and below."""
    data, train = features.open()
    with _computing(resources) as device:
        classes = len(data.manifest.classes)
        return teach(
            SplitEmbeddings(train),
            train.labels,
            trusted_N[: len(train)],
            classes,
            device,
            previous_N[: len(train)],
            clusters_N=train.firsts,
            scenes_N=train.scenes,
            votes=features.votes_about(len(train)),
        )


def teach_with_val(
    features: Features,
    trusted_N: Mask,
    previous_N: Labels,
    hidden: Labels | None,
    resources: dict[str, float],
) -> Teaching | np.ndarray:
    """It does not learn the `hidden` rows of val. If there are any, it gives only their probabilities."""
    data, train = features.open()
    images, val = data.joined(["val", "outliers"], features.labels), data.split("val")
    labels_N, is_outlier_N = images.labels.copy(), np.arange(len(images)) >= len(train) + len(val)
    if hidden is not None:
        labels_N[len(train) + hidden] = UNLABELLED
    teaching = teach_these_labels(features, labels_N, trusted_N, previous_N, is_outlier_N, resources)
    return teaching if hidden is None else teaching.classifier.probabilities(val.gather(hidden))


def teach_these_labels(
    features: Features,
    labels_N: Labels,
    trusted_N: Mask,
    previous_N: Labels,
    is_outlier_N: Mask,
    resources: dict[str, float],
) -> Teaching:
    data = features.open()[0]
    images = data.joined(["val", "outliers"])
    arrays = SplitEmbeddings(images), labels_N, trusted_N, len(data.manifest.classes)
    with _computing(resources) as device:
        return teach(
            *arrays,
            device,
            previous_N,
            clusters_N=images.firsts,
            scenes_N=images.scenes,
            metric=features.metric,
            is_outlier_N=is_outlier_N,
            votes=features.votes_about(len(images)),
        )


def score_on_test(features: Features, classifier: Classifier, resources: dict[str, float]) -> float:
    test = features.open()[0].split("test")
    return float((classifier.predict(SplitEmbeddings(test)) == test.labels).mean())


def tune_linear(features: Features, resources: dict[str, float]) -> tuple[LinearModel, float, np.ndarray]:
    """The model, its penalty, and its probabilities of the validation images."""
    with _computing(resources) as device:
        model, penalty = _linear_models(features, device).tuned()
    return model, penalty, model.probabilities(features.open()[0].split("val").gather())


def predict_with_trusted(
    features: Features, penalty: float | None, resources: dict[str, float]
) -> tuple[Labels, Labels | None]:
    """A linear model that also learns the trusted labels: its classes for val, cross-fitted, and for test."""
    with _computing(resources) as device:
        models = _linear_models(features, device)
        model, on_val_T = models.with_trusted(penalty or models.tuned()[1])
    data, _ = features.open()
    has_test = "test" in data.manifest.counts
    return on_val_T, model.probabilities(data.split("test").gather()).argmax(1) if has_test else None


def save_fitted(
    model: Classifier | LinearModel,
    architecture: Architecture,
    weights: Location | None,
    file: Location,
    resources: dict[str, float],
) -> int:
    """As a checkpoint. Returns the number of features below its head."""
    from coteach.networks.fitted_members import as_member, save_member

    save_member(member := as_member(model, architecture, weights), file)
    return member.kept_features


def _linear_models(features: Features, device: Device) -> LinearModels:
    data, train = features.open()
    val, classes = data.split("val"), len(data.manifest.classes)
    return LinearModels(SplitEmbeddings(train), train.labels, val.gather(), val.labels, classes, device)


@contextmanager
def _computing(resources: dict[str, float]) -> Iterator[Device]:
    with threadpool_limits(max(1, int(resources["CPU"])), "blas"):
        if resources.get("GPU"):
            from coteach.networks.torch_arrays import arrays_on

            yield arrays_on(claim_device(resources))
        else:
            yield CPU
