"""The one audit of labels by the teacher. The API, the command, the pipeline and the review call it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from coteach.auditing.workspace import Workspace
from coteach.core.executor import Allocation
from coteach.data.image_table import AUDITED, ImageTable
from coteach.data.prepared import Split
from coteach.data.run_data import PIXELS, RunData
from coteach.data.thumbnails import thumbnails
from coteach.networks.specs import MAIN_ENCODER
from coteach.quality.kernel import CPU, Device, Embeddings
from coteach.quality.metrics import Metric
from coteach.quality.sampling import grouping_by
from coteach.quality.teacher import Classifier, TeacherAudit, teach
from coteach.quality.types import UNLABELLED, Labels

PIXEL_FEATURES_SIDE = 16


def audit_labels(
    table: ImageTable, features: Embeddings, metric: Metric = "accuracy", device: Device = CPU
) -> TeacherAudit:
    """`features` has one row for each of the table's."""
    return teach(
        features,
        table.labels_N,
        table.is_trusted_N,
        len(table.classes),
        device,
        table.previous_labels_N,
        clusters_N=grouping_by(table.clusters_N),
        scenes_N=grouping_by(table.scenes_N),
        is_outlier_N=table.is_outlier_N,
        votes=table.votes,
        metric=metric,
    )


@dataclass(frozen=True)
class SplitEmbeddings:
    """A split's features. Where it holds pixels, thumbnails stand in for them."""

    split: Split

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if len(self.split.item_shape) == 1:
            return self.split.gather(rows)
        small = thumbnails(self.split, rows, min(self.split.item_shape[0], PIXEL_FEATURES_SIDE))
        return small.reshape(len(small), -1)


@dataclass(frozen=True)
class Features:
    """What the teacher sees of a run's images. A method that takes an `Allocation` is a job."""

    data: RunData
    input: str
    metric: Metric

    @classmethod
    def at_hand(cls, work: Workspace) -> Self:
        return cls(work.data, MAIN_ENCODER if work.has_features else PIXELS, work.config.metric)

    def of(self, images: ImageTable) -> SplitEmbeddings:
        return SplitEmbeddings(self.data.open(images, self.input))

    def audit(self, images: ImageTable, allocation: Allocation) -> TeacherAudit:
        with computing(allocation) as device:
            return audit_labels(images, self.of(images), self.metric, device)

    def predict_unseen(self, images: ImageTable, rows: Labels, allocation: Allocation) -> np.ndarray:
        """The probabilities of these rows, by a teacher that learns all labels but theirs."""
        labels_N = np.where(np.isin(np.arange(len(images)), rows), UNLABELLED, images.labels_N)
        classifier = self.audit(replace(images, labels_N=labels_N), allocation).classifier
        return classifier.probabilities(self.of(images.take(rows)))

    def score(self, classifier: Classifier, images: ImageTable, allocation: Allocation) -> float:
        return float((classifier.predict(self.of(images)) == images.labels_N).mean())


def doubted_trusted(work: Workspace, audit: TeacherAudit) -> list[str]:
    """The ids of the trusted images whose label looks wrong."""
    return work.table.ids_N.take(work.table.rows_of(*AUDITED)[audit.doubted_trusted]).to_pylist()


@contextmanager
def computing(allocation: Allocation) -> Iterator[Device]:
    with threadpool_limits(max(1, int(allocation["CPU"])), "blas"):
        if allocation.get("GPU"):
            from coteach.networks.devices import arrays_on, claim

            yield arrays_on(claim(allocation))
        else:
            yield CPU
