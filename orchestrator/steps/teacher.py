"""The teacher step. Three kinds of teacher keep the search honest, and still let every label count.

- One that never sees the validation split pre-cleans the labels for the sweeps, which that split scores.
- One that learns every label audits them, and competes for the final model.
- That one is scored by others like it, each of which lacks a fold of the validation labels.
"""

import time
from functools import partial
from typing import Any

import numpy as np

from coteach.auditing.labels import pre_clean
from coteach.auditing.teacher import Features, doubted_trusted
from coteach.core.executor import Job
from coteach.data.image_table import AUDITED
from coteach.quality.label_audit import LabelAudit, last_of_their_class
from coteach.quality.statements import audit_warnings, noise_statement
from coteach.runs.ledger import TrialRecord
from coteach.runs.step_results import load_audit, save_audit
from coteach.runs.steps import TEACHER
from orchestrator.execution.run import Run
from orchestrator.steps.fitted import fitted_earlier, record_fitted


def fit_teacher(run: Run) -> list[TrialRecord]:
    if not run.config.has_teacher:
        return []
    with run.step(TEACHER):
        record = teach_and_pre_clean(run)
        run.tracker.log(TEACHER, params=record.params)
        run.tracker.log_best(TEACHER, record)
    return [record]


def stored_audit(run: Run) -> LabelAudit:
    return load_audit(run.folder.teacher_audit, run.table.labels_N[run.table.rows_of(*AUDITED)])


def teach_and_pre_clean(run: Run) -> TrialRecord:
    """Makes only what an earlier driver has not left whole."""
    if not run.table.is_pre_cleaned:
        _pre_clean(run)
    record = fitted_earlier(run, TEACHER)
    return record if record and run.folder.teacher_audit.exists() else _teach(run)


def _pre_clean(run: Run) -> None:
    train = run.table.of("train")
    job = partial(Features.at_hand(run).audit, train.without_withheld_labels())
    (audit,), record = run.do_all([job], "fitting the teacher", run.bulk_executor), run.folder.record
    stays_N = last_of_their_class(audit.given_N, audit.of_given_N) | train.is_withheld_N
    cleaned_N = np.where(stays_N, train.labels_N, audit.likeliest_N)
    record.noise_before_stage_one = record.noise_after_stage_one = round(audit.expected_errors, 3)
    note = (
        f"For stages one and two, the teacher changed {(cleaned_N != train.labels_N).sum():,} of the "
        f"{(~train.is_withheld_N).sum():,} training labels. "
        f"About {audit.expected_errors:.0%} are probably still wrong."
    )
    pre_clean(run, cleaned_N, note)


def _teach(run: Run) -> TrialRecord:
    started = time.perf_counter()
    features = Features.at_hand(run)
    images = run.table.of(*AUDITED)
    val = run.table.of("val")
    count = min(run.config.teacher.folds, len(val))
    folds = [rows for fold in range(count) if len(rows := val.fold_rows(fold, count))]
    jobs: list[Job[Any]] = [partial(features.audit, images)]
    jobs += [partial(features.predict_unseen, images, images.rows_of("val")[rows]) for rows in folds]
    audit, *of_folds = run.do_all(jobs, "fitting the teacher", run.bulk_executor)
    probabilities_NC = np.concatenate(of_folds)[np.concatenate(folds).argsort()]

    for warning in audit_warnings(None, doubted_trusted(run, audit)):
        run.folder.record.notes[TEACHER] = warning
        run.folder.save_record()
    save_audit(audit, run.folder.teacher_audit)
    params = {"folds": count, "landmarks": len(audit.classifier.kernel.landmarks_MD)}
    record = record_fitted(run, TEACHER, audit.classifier, params, probabilities_NC, started)
    noise = noise_statement(audit.rate, audit.noise_range)
    run.terminal.say(f"Teacher: {record.best.score:.1%} on validation, cross-fitted. {noise}", style="bold")
    return record
