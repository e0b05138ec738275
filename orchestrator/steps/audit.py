"""The audit step: each given label is judged by a model that never saw it: the teacher, or a new network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coteach.audit.label_issues import LabelIssues
from coteach.data.prepared import Split
from coteach.quality.label_audit import Verdict
from coteach.quality.noise import Beliefs
from coteach.quality.noise_range import NoiseRange
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import AUDIT, STAGE_ONE
from coteach.runs.teacher_audit import TeacherAudit
from orchestrator.config.schema import EarlyStopping
from orchestrator.execution.run import Run
from orchestrator.steps.beliefs import judge_given_labels, predict_beliefs, save_teacher_beliefs
from orchestrator.steps.ensemble import Choice
from orchestrator.steps.relabel import COMPRESSION_KEYS
from orchestrator.steps.stage_one import member_spec
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.stages import Params
from trainables.inference.jobs import Rows
from trainables.specs import EnsembleSpec, Relabelling

# A network that the time budget cut shorter than this is a worse judge than the final model.
MIN_EPOCHS_TO_JUDGE = 3
IN_SAMPLE = (
    "The labels were judged by the final model, which trained on them, so wrong ones that it memorised "
    "are missed."
)


@dataclass(frozen=True)
class Audit:
    noise_rate: float
    flagged: int
    is_out_of_fold: bool
    issues: LabelIssues | None = None
    noise_range: NoiseRange | None = None

    @property
    def verdict(self) -> Verdict | None:
        return self.issues.verdict if self.issues else None


def audit_labels(run: Run, choice: Choice) -> Audit:
    """Writes `label_issues.csv` and `noise_matrix.csv`."""
    manifest, train = run.data.manifest, run.data.split("train").with_labels(run.given_labels)
    if run.config.has_teacher:
        verdict, is_out_of_fold = TeacherAudit.read(run.folder.teacher_audit).verdict, True
    else:
        # Held-out images came with the training data, so they are audited too.
        audited = train if manifest.trusted_val else train.followed_by(run.data.split("val"))
        beliefs, is_out_of_fold = _beliefs_of_networks(run, choice, train)
        verdict = judge_given_labels(run, beliefs, audited.labels)
    issues = LabelIssues.of(run, verdict)
    return Audit(verdict.rate, issues.save(run), is_out_of_fold, issues, verdict.noise_range)


def _beliefs_of_networks(run: Run, choice: Choice, train: Split) -> tuple[Beliefs, bool]:
    """About train and any held-out images, and whether they are out of fold."""
    folds = min(run.config.audit.folds, len(train) if train.scenes is None else len(set(train.scenes)))
    records = _train_folds(run, choice, folds) if folds > 1 else []
    questions: list[tuple[EnsembleSpec, Rows]] = [(choice.ensemble, "train")]
    order = np.arange(len(train))
    trained = sum(
        len(record.epochs) >= min(MIN_EPOCHS_TO_JUDGE, run.config.audit.epochs) for record in records
    )
    if is_out_of_fold := 0 < trained == folds:
        questions = [(EnsembleSpec(checkpoints={run.checkpoint(r): 1}), (r.number, folds)) for r in records]
        images = run.data.to_relabel(run.given_labels)  # As the trials saw them: the folds depend on it.
        order = np.concatenate([images.fold_rows(record.number, folds) for record in records]).argsort()

    is_held_out = not run.data.manifest.trusted_val
    held_out: Sequence[tuple[EnsembleSpec, Rows]] = [(choice.ensemble, "val")] if is_held_out else []
    answers = predict_beliefs(run, [*questions, *held_out], run.given_labels)
    of_train = Beliefs.join(*answers[: len(questions)]).take(order)
    return Beliefs.join(of_train, *answers[len(questions) :]), is_out_of_fold


def _train_folds(run: Run, choice: Choice, folds: int) -> list[TrialRecord]:
    """New networks, each without one fold. They learn the other images' likely true classes."""
    beliefs = save_teacher_beliefs(run, choice.ensemble, AUDIT)
    best = choice.best_of_step[STAGE_ONE].params
    shared = {key: best[key] for key in COMPRESSION_KEYS if key in best}
    shared["learning_rate"] = run.config.baseline.learning_rate
    # With cross-entropy, a head learns what noise the targets still hold.
    if run.architecture.frozen_features:
        shared |= {key: best[key] for key in ("t1", "t2", "learning_rate")}

    def method(params: Params) -> Relabelling:
        member, left_out = member_spec(run, params), (params["fold"], folds)
        return Relabelling(
            member=member, weights=run.weights, teacher=beliefs, left_out=left_out, reviewed=run.reviewed_rows
        )

    plan = SweepPlan(
        step=AUDIT,
        trials=folds,
        epochs=run.config.audit.epochs,
        schedule=run.config.stage_one.schedule,
        early_stopping=EarlyStopping(enabled=False),
        suggest=lambda trial: {"fold": trial.number} | shared,
        method=method,
        labels=run.given_labels,
        keep=folds,
        prefers_late_epochs=True,
        may_diverge=True,
        may_be_skipped=True,
        needs_every_trial=True,
    )
    records = run_sweep(run, plan)
    beliefs.unlink(missing_ok=True)
    return records
