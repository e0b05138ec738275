"""`coteach.audit` and its result."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coteach.api.arrays import (
    as_groups,
    as_labels,
    as_reviewed,
    as_trusted,
    as_views,
    number_classes,
    without_minus_one,
)
from coteach.api.vote_tables import as_long_table, as_votes, with_majorities
from coteach.auditing.teacher import audit_labels, choose_views_of
from coteach.core.errors import InputError
from coteach.data.image_table import ImageTable
from coteach.quality.blending import Blend, View
from coteach.quality.inspection import inspect
from coteach.quality.kernel import CPU, Device, Embeddings
from coteach.quality.metrics import Metric
from coteach.quality.statements import audit_warnings
from coteach.quality.teacher import Classifier
from coteach.quality.types import UNLABELLED
from coteach.quality.votes import score_annotators

# With fewer rows, loading PyTorch and starting CUDA take about as long as the whole audit.
MIN_ROWS_FOR_A_GPU = 50_000


@dataclass(frozen=True, eq=False)
class Audit:
    table: pd.DataFrame = field(repr=False)
    """One row for each input row, in their order, with the columns of `label_issues.csv`."""
    noise_rate: float
    """The estimated share of wrong labels, among those that are not trusted."""
    noise_range: tuple[float, float]
    """A 90% interval for that share."""
    can_judge: bool
    """False if the features cannot tell wrong labels from hard images. Nothing is then flagged."""
    scenes: int
    """How many independent scenes the rows seem to show."""
    doubted_trusted: list[int]
    """The trusted rows whose label looks wrong, the most doubtful first."""
    annotators: pd.DataFrame = field(repr=False)
    """Each one's number of `labels` and `error_rate`, with its 95% interval. Empty without votes."""
    views: dict[str, float]
    """If several were given: those that the teacher used, with their weights."""
    _blend: Blend | None = field(repr=False)
    _widths: dict[str, int] = field(repr=False)
    _classes: pd.Series = field(repr=False)
    _classifier: Classifier = field(repr=False)

    @property
    def classes(self) -> list[Any]:
        """In the order in which the labels first name them."""
        return self._classes.tolist()

    def predict(self, features: Any) -> NDArray[Any]:
        """The label of each row of other features, from the same backbone."""
        return self._classes.to_numpy()[self._classifier.predict(self._checked(features))]

    def predict_proba(self, features: Any) -> NDArray[np.float32]:
        """[N, C], with the columns in the order of `classes`."""
        return self._classifier.probabilities(self._checked(features))

    def _checked(self, features: Any) -> Embeddings:
        views = as_views(features)
        for name in self._blend.widths if self._blend else list(self._widths)[:1]:
            if name not in views:
                given = f"a dict that holds the view {name!r}" if name else "one array"
                raise InputError(f"The features must be {given}, as those of the audit were.")
            if (width := views[name].shape[1]) != self._widths[name]:
                raise InputError(
                    f"These rows have {width} features, and the audited had {self._widths[name]}."
                )
        return self._blend.of(views) if self._blend else views[next(iter(self._widths))]


def audit_arrays(
    features: Any,
    labels: Any,
    trusted: Any,
    previous_labels: Any,
    votes: Any,
    groups: Any,
    metric: Metric,
    device: str | None,
) -> Audit:
    if metric not in get_args(Metric):
        raise InputError(f"There is no metric {metric!r}. Choose from: {', '.join(get_args(Metric))}.")
    arrays = as_views(features)
    features_ND, *_ = arrays.values()
    given = as_labels(
        [None] * len(features_ND) if labels is None and votes is not None else labels, len(features_ND)
    )
    given = without_minus_one(given)
    voting = None if votes is None else as_long_table(votes, len(given))
    given = given if voting is None else with_majorities(given, voting)
    labels_N, classes = number_classes(given)
    images = ImageTable.of_labels(labels_N, classes.tolist())
    images = replace(images, is_reviewed_N=as_trusted(trusted, labels_N))
    if voting is not None:
        images = images.with_votes(*as_votes(voting, labels_N, classes))
    if previous_labels is not None:
        images = replace(images, previous_labels_N=as_reviewed(previous_labels, classes, len(labels_N)))

    groups_N = None if groups is None else as_groups(groups, len(labels_N))
    chosen = _choose_device(device, len(labels_N))
    widths = {name: array_ND.shape[1] for name, array_ND in arrays.items()}
    views = {name: View(array_ND, [widths[name]]) for name, array_ND in arrays.items()}
    others = dict(list(views.items())[1:])
    images = images.with_inspection(inspect(features_ND, labels_N, images.is_trusted_N, other_views=others))
    images = images if groups_N is None else images.with_groups(groups_N)
    choice = choose_views_of(images, views)
    weights, blend = choice.weights if isinstance(features, Mapping) else {}, choice.blend
    audit = audit_labels(images, blend.of(arrays) if blend else features_ND, metric, chosen)
    doubted, bounds, votes = audit.doubted_trusted.tolist(), audit.noise_range, images.votes
    assert bounds
    for warning in audit_warnings(bounds, [f"row {row}" for row in doubted]):
        warnings.warn(warning, stacklevel=3)
    table = {
        "given_label": given,
        "suggested_label": classes.iloc[audit.suggested_N].reset_index(drop=True),
        "score": np.where(labels_N != UNLABELLED, 1 - audit.of_given_N.astype(np.float64), np.nan).clip(0, 1),
        "flagged": audit.is_flagged_N,
        "is_outlier": images.is_outlier_N,
        "outlier_score": images.outlier_scores_N.astype(np.float64),
        "duplicate_of": pd.Series(images.clusters_N, dtype="Int64").mask(
            images.clusters_N == images.prepared_rows_N
        ),
        "review_priority": audit.priorities_N.astype(np.float64),
        "reviewed": images.is_reviewed_N,
        "alternative_label": classes.iloc[audit.alternatives_N].reset_index(drop=True),
        "scene": images.scenes_N,
    }
    scores = score_annotators(votes, audit.posterior) if votes else []
    annotators = pd.DataFrame(
        [(images.annotators[who], count, *rate) for who, count, rate in scores],
        columns=["annotator", "labels", "error_rate", "lowest", "highest"],
    )
    figures = audit.rate, (bounds.low, bounds.high), not bounds.cannot_judge, len(np.unique(images.scenes_N))
    return Audit(
        pd.DataFrame(table), *figures, doubted, annotators, weights, blend, widths, classes, audit.classifier
    )


def _choose_device(name: str | None, rows: int) -> Device:
    if name == "cpu" or (name is None and rows < MIN_ROWS_FOR_A_GPU):
        return CPU
    import torch

    from coteach.core.cuda import run_a_kernel
    from coteach.networks.devices import arrays_on

    try:
        run_a_kernel(name or "cuda")
    except Exception as error:  # A missing driver, an old one and a CPU build each raise their own.
        if name:
            raise InputError(f"The device {name} cannot be used: {str(error).splitlines()[0]}") from None
        return CPU
    return arrays_on(torch.device(name or "cuda"))
