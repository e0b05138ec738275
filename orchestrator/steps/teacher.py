"""The teacher step. Three kinds of teacher keep the search honest, and still let every label count.

- One that never sees the validation split pre-cleans the labels for the sweeps, which that split scores.
- One that learns every label audits them, and competes for the final model.
- That one is scored by others like it, each of which lacks a fold of the validation labels.
"""

import time
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from coteach.audit.labels import store_labels
from coteach.audit.workspace import Workspace
from coteach.core.executor import Job
from coteach.core.files import read_array
from coteach.quality.label_audit import last_of_their_class
from coteach.quality.noise import Labels, Mask
from coteach.quality.statements import audit_warnings, noise_statement
from coteach.quality.teacher import Teaching
from coteach.quality.types import UNLABELLED
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import TEACHER
from coteach.runs.teacher_audit import TeacherAudit
from orchestrator.execution.tasks import explaining_failure, on_workers
from orchestrator.steps.fitted import features_of, fitted_earlier, record_fitted
from trainables.inference.feature_jobs import teach_with_val, teach_without_val

if TYPE_CHECKING:
    from orchestrator.execution.run import Run


def fit_teacher(run: "Run") -> list[TrialRecord]:
    if not run.config.has_teacher:
        return []
    with run.step(TEACHER):
        record = teach_and_pre_clean(run)
        run.tracker.log(TEACHER, params=record.params)
        run.tracker.log_best(TEACHER, record)
    return [record]


def trusted_and_previous(run: Workspace) -> tuple[Mask, Labels]:
    """The arrays of `teach`, for train, val and the outliers."""
    manifest, train = run.data.manifest, run.data.manifest.counts["train"]
    trusted_N = run.is_reviewed(train + manifest.counts["val"] + manifest.outliers)
    trusted_N |= run.inspected.is_scored_N[run.inspected.taught_rows]
    previous_N = np.full(len(trusted_N), UNLABELLED)
    if run.reviewed_rows:
        previous_N[read_array(run.reviewed_rows)] = read_array(run.folder.previous_labels)
    return trusted_N, previous_N


def doubted_trusted(run: Workspace, teaching: Teaching) -> list[str]:
    """The ids of the trusted images whose label looks wrong."""
    return (
        run.inspected.pool.index["id"].take(run.inspected.taught_rows[teaching.doubted_trusted]).to_pylist()
    )


def teach_and_pre_clean(run: Workspace) -> TrialRecord:
    """Makes only what an earlier driver has not left whole."""
    folder, (trusted_N, previous_N) = run.folder, trusted_and_previous(run)
    if not run.config.pre_cleaning.source and not folder.pre_cleaned_labels.exists():
        (blind,) = _results(
            run, [partial(teach_without_val, features_of(run), trusted_N, previous_N)], "Pre-Cleaning"
        )
        _pre_clean(run, blind)
    record = fitted_earlier(run, TEACHER)
    return record if record and folder.teacher_audit.exists() else _teach(run, trusted_N, previous_N)


def _pre_clean(run: Workspace, blind: Teaching) -> None:
    given_N, state = run.data.split("train").with_labels(run.given_labels).labels, run.folder.state
    stays_N = last_of_their_class(given_N, blind.verdict.predictions.probability_of_given_label)
    cleaned_N = np.where(stays_N, given_N, blind.verdict.likeliest(given_N))
    state.noise_before_stage_one = state.noise_after_stage_one = round(blind.expected_errors, 3)
    state.notes["pre_cleaning"] = (
        f"For stages one and two, the teacher changed {(cleaned_N != given_N).sum():,} of the "
        f"{len(given_N):,} training labels. About {blind.expected_errors:.0%} are probably still wrong."
    )
    store_labels(run, "pre_cleaning", cleaned_N)


def _teach(run: Workspace, trusted_N: Mask, previous_N: Labels) -> TrialRecord:
    started, val = time.perf_counter(), run.data.split("val")
    count = min(run.config.teacher.folds, len(val))
    folds = [rows for fold in range(count) if len(rows := val.fold_rows(fold, count))]
    jobs = [
        partial(teach_with_val, features_of(run), trusted_N, previous_N, hidden) for hidden in (None, *folds)
    ]
    teaching, *of_folds = _results(run, list(jobs), "Teacher")
    probabilities_NC = np.concatenate(of_folds)[np.concatenate(folds).argsort()]

    for warning in audit_warnings(None, doubted_trusted(run, teaching)):
        run.folder.state.notes[TEACHER] = warning
        run.folder.save_state()
    TeacherAudit(teaching.verdict, teaching.agreement).save(run.folder.teacher_audit)
    params = {"folds": count, "landmarks": len(teaching.classifier.kernel.landmarks_MD)}
    record = record_fitted(run, TEACHER, teaching.classifier, params, probabilities_NC, started)
    run.terminal.say(
        f"Teacher: {record.best.score:.1%} on validation, cross-fitted. "
        + noise_statement(teaching.verdict.rate, teaching.verdict.noise_range),
        style="bold",
    )
    return record


def _results(run: Workspace, jobs: list[Job], work: str) -> list[Any]:
    results = {}
    with run.terminal.progress(work, len(jobs)) as advance, explaining_failure(run, "fitting the teacher"):
        for position, result in on_workers(run, jobs):
            results[position] = result
            advance(1)
    return [results[position] for position in range(len(jobs))]
