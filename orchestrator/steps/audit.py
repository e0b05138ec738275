"""The audit step: each given label is judged by the teacher, by new networks that never saw it, or both."""

from dataclasses import replace
from functools import partial

import numpy as np

from coteach.auditing.label_issues import write_label_issues
from coteach.auditing.teacher import Features
from coteach.data.image_table import AUDITED
from coteach.quality.label_audit import LabelAudit
from coteach.runs.steps import STAGE_ONE
from orchestrator.execution.run import Run
from orchestrator.steps.beliefs import judge_labels, predict_in_parts
from orchestrator.steps.ensemble import FinalModel
from orchestrator.steps.folds import train_folds
from orchestrator.steps.teacher import stored_audit

IN_SAMPLE = (
    "The labels were judged by the final model, which trained on them, so wrong ones that it memorised "
    "are missed."
)


def audit_given_labels(run: Run, choice: FinalModel) -> LabelAudit:
    """Also writes `label_issues.csv` and `noise_matrix.csv`."""
    audit = _audit_by_teacher(run) if run.config.has_teacher else _audit_by_networks(run, choice)
    write_label_issues(run.folder, run.table, audit)
    return audit


def _audit_by_teacher(run: Run) -> LabelAudit:
    if not (features := Features.at_hand(run).with_networks(run.folder)).network_beliefs:
        return stored_audit(run)
    run.folder.record.notes["judges"] = "The labels were judged by the teacher and by networks, out of fold."
    return run.do(partial(features.audit, run.table.of(*AUDITED)), "judging the labels")


def _audit_by_networks(run: Run, choice: FinalModel) -> LabelAudit:
    """Of train and any held-out images, which came with the training data."""
    train, images = run.table.of("train"), run.table.of("train", "unlabelled")
    records = train_folds(run, choice, choice.best_of_step[STAGE_ONE])
    judges = [(choice.ensemble, np.arange(len(train)))]
    if folds := len(records):  # The folds are those of all images that the trials saw.
        judges = [(run.alone(record), images.audit_fold_rows(record.number, folds)) for record in records]

    audited = train if train.trusted_val else run.table.of("train", "val")
    if not train.trusted_val:
        judges.append((choice.ensemble, np.arange(len(train), len(audited))))
    beliefs = predict_in_parts(run, audited, judges)
    return replace(judge_labels(run, beliefs, audited), is_out_of_fold=bool(records))
