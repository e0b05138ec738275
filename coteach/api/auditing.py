"""`coteach.audit` and its result."""

import warnings
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from coteach.api.arrays import as_features, as_labels, as_reviewed, as_trusted, number_classes
from coteach.api.vote_tables import as_long_table, as_votes, with_majorities
from coteach.core.errors import InputError
from coteach.quality.inspection import inspect
from coteach.quality.kernel import CPU, Device
from coteach.quality.metrics import Metric
from coteach.quality.statements import audit_warnings
from coteach.quality.teacher import Classifier, teach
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

    def _checked(self, features: Any) -> NDArray[Any]:
        features_ND, width = as_features(features), len(self._classifier.kernel.mean_D)
        if features_ND.shape[1] != width:
            raise InputError(f"These rows have {features_ND.shape[1]} features, and the audited had {width}.")
        return features_ND


def audit_arrays(
    features: Any,
    labels: Any,
    trusted: Any,
    previous_labels: Any,
    votes: Any,
    metric: Metric,
    device: str | None,
) -> Audit:
    if metric not in get_args(Metric):
        raise InputError(f"There is no metric {metric!r}. Choose from: {', '.join(get_args(Metric))}.")
    features_ND = as_features(features)
    given = as_labels(
        [None] * len(features_ND) if labels is None and votes is not None else labels, len(features_ND)
    )
    voting = None if votes is None else as_long_table(votes, len(given))
    given = given if voting is None else with_majorities(given, voting)
    labels_N, classes = number_classes(given)
    numbered, people = (None, ()) if voting is None else as_votes(voting, labels_N, classes)
    trusted_N = as_trusted(trusted, labels_N)
    previous_N = None if previous_labels is None else as_reviewed(previous_labels, classes, len(labels_N))

    chosen = _choose_device(device, len(labels_N))
    found = inspect(features_ND, labels_N, trusted_N)
    teaching = teach(
        features_ND,
        labels_N,
        trusted_N,
        len(classes),
        chosen,
        previous_N,
        clusters_N=found.clusters_N,
        scenes_N=found.scenes_N,
        is_outlier_N=found.is_outlier_N,
        votes=numbered,
        metric=metric,
    )
    verdict, is_labelled_N = teaching.verdict, labels_N != UNLABELLED
    (others_N, of_given_N), doubted = verdict.predictions, teaching.doubted_trusted.tolist()
    assert verdict.noise_range
    for warning in audit_warnings(verdict.noise_range, [f"row {row}" for row in doubted]):
        warnings.warn(warning, stacklevel=3)
    table = pd.DataFrame(
        {
            "given_label": given,
            "suggested_label": classes.iloc[verdict.suggested(labels_N)].reset_index(drop=True),
            "score": np.where(is_labelled_N, 1 - of_given_N.astype(np.float64), np.nan).clip(0, 1),
            "flagged": is_labelled_N & (others_N != labels_N),
            "is_outlier": found.is_outlier_N,
            "outlier_score": found.outlier_scores_N.astype(np.float64),
            "duplicate_of": pd.Series(found.clusters_N, dtype="Int64").mask(
                found.clusters_N == np.arange(len(given))
            ),
            "review_priority": verdict.priorities_N.astype(np.float64),
            "reviewed": trusted_N,
            "alternative_label": classes.iloc[others_N].reset_index(drop=True),
            "scene": found.scenes_N,
        }
    )
    scores = score_annotators(numbered, teaching.posterior) if numbered else []
    annotators = pd.DataFrame(
        [(people[who], count, *rate) for who, count, rate in scores],
        columns=["annotator", "labels", "error_rate", "lowest", "highest"],
    )
    return Audit(
        table,
        verdict.rate,
        (verdict.noise_range.low, verdict.noise_range.high),
        not verdict.noise_range.cannot_judge,
        len(np.unique(found.scenes_N)),
        doubted,
        annotators,
        classes,
        teaching.classifier,
    )


def _choose_device(name: str | None, rows: int) -> Device:
    if name == "cpu" or (name is None and rows < MIN_ROWS_FOR_A_GPU):
        return CPU
    import torch

    from cluster.gpus import run_a_kernel
    from coteach.networks.torch_arrays import arrays_on

    try:
        run_a_kernel(name or "cuda")
    except Exception as error:  # A missing driver, an old one and a CPU build each raise their own.
        if name:
            raise InputError(f"The device {name} cannot be used: {str(error).splitlines()[0]}") from None
        return CPU
    return arrays_on(torch.device(name or "cuda"))
