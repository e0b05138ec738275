"""The one audit of labels by the teacher. The API, the command, the pipeline and the review call it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from coteach.auditing.embeddings import SplitEmbeddings, open_view
from coteach.auditing.workspace import Workspace
from coteach.core.executor import Allocation
from coteach.core.storage import Location
from coteach.data.image_table import AUDITED, ImageTable
from coteach.data.run_data import PIXELS, RunData
from coteach.networks.specs import MAIN_ENCODER
from coteach.quality.blending import Blend, View
from coteach.quality.kernel import CPU, Device, Embeddings
from coteach.quality.metrics import Metric
from coteach.quality.noise import Beliefs
from coteach.quality.sampling import grouping_by
from coteach.quality.teacher import Classifier, TeacherAudit, teach
from coteach.quality.types import UNLABELLED, Labels
from coteach.quality.views import ViewChoice, choose_views
from coteach.runs.folder import RunFolder
from coteach.runs.step_results import load_network_beliefs


def audit_labels(
    table: ImageTable,
    features: Embeddings,
    metric: Metric = "accuracy",
    device: Device = CPU,
    of_networks: Beliefs | None = None,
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
        units_N=None if table.units_N is None else grouping_by(table.units_N),
        is_outlier_N=table.is_outlier_N,
        ruled_out_N=table.ruled_out_N,
        votes=table.votes,
        metric=metric,
        of_networks=of_networks,
    )


def choose_views_of(table: ImageTable, views: Mapping[str, View]) -> ViewChoice:
    """Outliers take no part, and of a group of copies only one image does."""
    clusters_N = grouping_by(table.clusters_N)
    counts_N = (clusters_N == np.arange(len(table))) & ~table.is_outlier_N
    return choose_views(views, np.where(counts_N, table.labels_N, UNLABELLED), grouping_by(table.scenes_N))


@dataclass(frozen=True)
class Features:
    """What the teacher sees of a run's images. A method that takes an `Allocation` is a job."""

    data: RunData
    input: str
    metric: Metric
    blend: Blend | None = None
    network_beliefs: Location | None = None

    @classmethod
    def at_hand(cls, work: Workspace) -> Self:
        blend = work.views.blend if work.views else None
        return cls(work.data, MAIN_ENCODER if work.has_features else PIXELS, work.config.metric, blend)

    def with_networks(self, folder: RunFolder) -> Self:
        """Its audits then heed the run's networks too, if those have judged the labels."""
        return replace(self, network_beliefs=file) if (file := folder.network_beliefs).exists() else self

    def of(self, images: ImageTable) -> SplitEmbeddings:
        """The main encoder's usual features."""
        return SplitEmbeddings(self.data.open(images, self.input))

    def for_teacher(self, images: ImageTable) -> Embeddings:
        if self.blend is None:
            return self.of(images)
        return self.blend.of({input: open_view(self.data, images, input) for input in self.blend.widths})

    def audit(self, images: ImageTable, allocation: Allocation) -> TeacherAudit:
        of_networks = load_network_beliefs(self.network_beliefs, images) if self.network_beliefs else None
        with computing(allocation) as device:
            return audit_labels(images, self.for_teacher(images), self.metric, device, of_networks)

    def predict_unseen(self, images: ImageTable, rows: Labels, allocation: Allocation) -> np.ndarray:
        """The probabilities of these rows, by a teacher that learns all labels but theirs."""
        labels_N = np.where(np.isin(np.arange(len(images)), rows), UNLABELLED, images.labels_N)
        classifier = self.audit(replace(images, labels_N=labels_N), allocation).classifier
        return classifier.probabilities(self.for_teacher(images.take(rows)))

    def score(self, classifier: Classifier, images: ImageTable, allocation: Allocation) -> float:
        return float((classifier.predict(self.for_teacher(images)) == images.labels_N).mean())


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
