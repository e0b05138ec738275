"""Networks that each lack one fold of the training images, and so can judge that fold's labels."""

import numpy as np

from coteach.data.image_table import AUDITED
from coteach.runs.ledger import TrialRecord
from coteach.runs.step_results import save_network_beliefs
from coteach.runs.steps import AUDIT, SEARCHES, STAGE_ONE
from orchestrator.config.trials import OF_A_NETWORK, inherited
from orchestrator.execution.run import Run
from orchestrator.plan import JUDGING_SHARE
from orchestrator.steps.beliefs import predict_in_parts, save_ensemble_beliefs
from orchestrator.steps.ensemble import Candidates, FinalModel, ScoredEnsemble, best_ensemble
from orchestrator.sweep.extending import discard_if_outdated
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.space import Params
from trainables.specs import Relabelling

# A network that the time budget cut shorter than this is a poor judge.
MIN_EPOCHS_TO_JUDGE = 3


def train_folds(
    run: Run, source: ScoredEnsemble | FinalModel, best: TrialRecord, time_share: float = 1
) -> list[TrialRecord]:
    """New networks like the `best`, one for each fold, or none. They learn the likely true classes."""
    config = run.config
    if (folds := min(config.audit.folds, len(np.unique(run.table.of("train").scenes_N)))) < 2:
        return []
    discard_if_outdated(run.folder, [AUDIT], [best, *source.trials], run.terminal.say)
    if AUDIT not in run.folder.record.finished_steps:
        run.folder.network_beliefs.unlink(missing_ok=True)
    beliefs = save_ensemble_beliefs(run, source.ensemble, AUDIT)
    shared = inherited(best.params, *OF_A_NETWORK) | {"learning_rate": config.baseline.learning_rate}
    # With cross-entropy, a head learns what noise the targets still hold.
    if run.member_spec(best.params).encoder.frozen_features:
        shared |= inherited(best.params, "t1", "t2", "loss", "learning_rate")
    elif config.withholds_labels:  # The baseline's rate is that of a head.
        shared |= inherited(best.params, "learning_rate")

    def method(params: Params) -> Relabelling:
        return Relabelling(member=run.member_spec(params), beliefs=beliefs, left_out=(params["fold"], folds))

    plan = SweepPlan(
        step=AUDIT,
        trials=folds,
        epochs=config.audit.epochs,
        schedule=config.stage_one.schedule,
        suggest=lambda trial: {"fold": trial.number} | shared,
        method=method,
        warm_starts=run.carried.get(AUDIT, ()),
        keep=folds,
        withholds=True,
        prefers_late_epochs=True,
        may_diverge=True,
        time_share=time_share,
        may_be_skipped=True,
        needs_every_trial=True,
    )
    records = run_sweep(run, plan)
    beliefs.unlink(missing_ok=True)
    trained = [
        x for x in records if x.warm_start or len(x.epochs) >= min(MIN_EPOCHS_TO_JUDGE, config.audit.epochs)
    ]
    return trained if len(trained) == folds else []


def judge_beside_teacher(run: Run, candidates: Candidates) -> None:
    """Stores what the folds' networks believe of every image. Later audits by the teacher heed that."""
    if not run.config.folds_beside_teacher:
        return
    of_sweeps = {step: records for step, records in candidates.items() if step in SEARCHES}
    records = train_folds(run, best_ensemble(run, of_sweeps), candidates[STAGE_ONE][0], JUDGING_SHARE)
    if not records or run.folder.network_beliefs.exists():
        return
    images, trained_on = (
        run.table.of("train", "unlabelled", *AUDITED[1:]),
        run.table.of("train", "unlabelled"),
    )
    folds_N = np.arange(len(images)) % len(records)  # Any network may judge what has no label in training.
    for fold in range(len(records)):
        folds_N[trained_on.audit_fold_rows(fold, len(records))] = fold
    judges = [(run.alone(record, turns=True), np.flatnonzero(folds_N == record.number)) for record in records]
    save_network_beliefs(predict_in_parts(run, images, judges), images, run.folder.network_beliefs)
