"""The final refit: once every choice is made, the chosen networks learn the trusted images too."""

from dataclasses import replace

from optuna import Trial

from coteach.runs.steps import FINAL_REFIT, RELABEL
from orchestrator.execution.run import Run
from orchestrator.steps.beliefs import save_ensemble_beliefs
from orchestrator.steps.ensemble import FinalModel
from orchestrator.sweep.extending import discard, discard_if_outdated
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.space import Params
from trainables.specs import Relabelling, Schedule

# Of the relabel rounds' rate. No unseen image is left to judge the result, so it must stay near its start.
LEARNING_RATE_SHARE = 0.2


def refit_with_trusted(run: Run, choice: FinalModel) -> FinalModel:
    """Only networks of relabel rounds go on: their targets stay of one kind, so their calibration holds.

    The validation scores remain those from before.
    """
    by_id = {record.id: record for record in choice.trials if record.step.startswith(RELABEL)}
    discard_if_outdated(run.folder, [FINAL_REFIT], choice.trials, run.terminal.say)
    earlier = {
        record.params["start"]
        for record in run.ledger.trials(FINAL_REFIT)
        if record.generation < run.folder.record.generation
    }
    if earlier and earlier != by_id.keys():
        discard(run.folder, FINAL_REFIT)
    if not (by_id and run.config.ensemble.refit_epochs and run.manifest.trusted_val):
        return choice
    starts, settings = list(by_id.values()), run.config.relabel
    beliefs = save_ensemble_beliefs(run, choice.ensemble, FINAL_REFIT)
    rate = LEARNING_RATE_SHARE * settings.learning_rate

    def method(params: Params) -> Relabelling:
        return Relabelling(
            member=run.member_spec(params),
            start=(run.checkpoint(by_id[params["start"]]), 0),
            beliefs=beliefs,
            learns_val=True,
            mixup_alpha=params["mixup_alpha"],
            distortion=settings.distortion,
        )

    def suggest(trial: Trial) -> Params:
        start = starts[trial.number]
        return start.params | {"start": start.id, "member": 0, "learning_rate": rate}

    plan = SweepPlan(
        step=FINAL_REFIT,
        trials=len(starts),
        epochs=run.config.ensemble.refit_epochs,
        schedule=Schedule(),
        suggest=suggest,
        method=method,
        parents=lambda params: [by_id[params["start"]]],
        keep=len(starts),
        prefers_late_epochs=True,
        may_diverge=True,
        time_share=run.time_share(FINAL_REFIT),
        may_be_skipped=True,
        needs_every_trial=True,
    )
    records = [record for record in run_sweep(run, plan) if record.params["start"] in by_id]
    beliefs.unlink(missing_ok=True)
    newer = {run.checkpoint(by_id[record.params["start"]]): run.checkpoint(record) for record in records}
    checkpoints = {newer.get(file, file): value for file, value in choice.ensemble.checkpoints.items()}
    return replace(
        choice, ensemble=choice.ensemble.model_copy(update={"checkpoints": checkpoints}), refitted=records
    )
