"""The audit step: each given label is judged by a model that never saw it: the teacher, or a new network."""

from dataclasses import replace

import numpy as np

from coteach.auditing.label_issues import write_label_issues
from coteach.quality.label_audit import LabelAudit
from coteach.quality.noise import Beliefs
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import AUDIT, STAGE_ONE
from orchestrator.config.trials import OF_A_NETWORK, inherited
from orchestrator.execution.run import Run
from orchestrator.steps.beliefs import judge_labels, predict_beliefs, save_ensemble_beliefs
from orchestrator.steps.ensemble import FinalModel
from orchestrator.steps.teacher import stored_audit
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.space import Params
from trainables.specs import Relabelling

# A network that the time budget cut shorter than this is a worse judge than the final model.
MIN_EPOCHS_TO_JUDGE = 3
IN_SAMPLE = (
    "The labels were judged by the final model, which trained on them, so wrong ones that it memorised "
    "are missed."
)


def audit_given_labels(run: Run, choice: FinalModel) -> LabelAudit:
    """Also writes `label_issues.csv` and `noise_matrix.csv`."""
    audit = stored_audit(run) if run.config.has_teacher else _audit_by_networks(run, choice)
    write_label_issues(run.folder, run.table, audit)
    return audit


def _audit_by_networks(run: Run, choice: FinalModel) -> LabelAudit:
    """Of train and any held-out images, which came with the training data."""
    train, images = run.table.of("train"), run.table.of("train", "unlabelled")
    folds = min(run.config.audit.folds, len(np.unique(train.scenes_N)))
    records = _train_folds(run, choice, folds) if folds > 1 else []
    trained = sum(
        len(record.epochs) >= min(MIN_EPOCHS_TO_JUDGE, run.config.audit.epochs) for record in records
    )
    judges = [(choice.ensemble, np.arange(len(train)))]
    if is_out_of_fold := 0 < trained == folds:  # The folds are those of all images that the trials saw.
        judges = [(run.alone(record), images.fold_rows(record.number, folds)) for record in records]

    audited = train if train.trusted_val else run.table.of("train", "val")
    if not train.trusted_val:
        judges.append((choice.ensemble, np.arange(len(train), len(audited))))
    answers = predict_beliefs(run, [(ensemble, audited.take(rows)) for ensemble, rows in judges])
    beliefs = Beliefs.join(*answers).take(np.concatenate([rows for _, rows in judges]).argsort())
    return replace(judge_labels(run, beliefs, audited), is_out_of_fold=is_out_of_fold)


def _train_folds(run: Run, choice: FinalModel, folds: int) -> list[TrialRecord]:
    """New networks, each without one fold. They learn the other images' likely true classes."""
    beliefs, best = save_ensemble_beliefs(run, choice.ensemble, AUDIT), choice.best_of_step[STAGE_ONE].params
    shared = inherited(best, *OF_A_NETWORK) | {"learning_rate": run.config.baseline.learning_rate}
    # With cross-entropy, a head learns what noise the targets still hold.
    if run.member_spec(best).encoder.frozen_features:
        shared |= inherited(best, "t1", "t2", "loss", "learning_rate")

    def method(params: Params) -> Relabelling:
        return Relabelling(member=run.member_spec(params), beliefs=beliefs, left_out=(params["fold"], folds))

    plan = SweepPlan(
        step=AUDIT,
        trials=folds,
        epochs=run.config.audit.epochs,
        schedule=run.config.stage_one.schedule,
        suggest=lambda trial: {"fold": trial.number} | shared,
        method=method,
        keep=folds,
        prefers_late_epochs=True,
        may_diverge=True,
        may_be_skipped=True,
        needs_every_trial=True,
    )
    records = run_sweep(run, plan)
    beliefs.unlink(missing_ok=True)
    return records
