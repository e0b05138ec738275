"""Relabel rounds: the best networks so far train on, with targets from the calibrated ensemble."""

from dataclasses import replace

from optuna import Trial

from coteach.runs.ledger import TrialRecord, ranked
from coteach.runs.steps import AUDIT, BASELINE, RELABEL, round_name
from orchestrator.config.trials import OF_A_NETWORK, inherited
from orchestrator.execution.run import Run
from orchestrator.plan import LAST_RELABEL
from orchestrator.steps.beliefs import save_ensemble_beliefs
from orchestrator.steps.ensemble import Candidates, ScoredEnsemble, best_ensemble
from orchestrator.sweep.extending import discard_if_outdated
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.space import Params
from trainables.specs import Relabelling

# A last round that is to spend the time budget plans so many times its epochs, in this share of what is left.
STRETCH, STRETCHED_SHARE = 100, 0.92


def relabel_rounds(run: Run, earlier: Candidates) -> list[TrialRecord]:
    """Go on while each round improves the ensemble's validation score. Returns all trials, best first."""
    records: list[TrialRecord] = []
    # The teacher has learnt the validation labels, so nothing that they score may learn from it.
    earlier = {step: [r for r in trials if not r.is_fitted] for step, trials in earlier.items()}
    if run.table.is_withheld_N.any():  # The baseline has learnt those labels.
        del earlier[BASELINE]
    to_beat = -1.0
    for number in range(1, run.config.relabel.rounds + 1):
        steps = {**earlier, RELABEL: records}
        best = best_ensemble(run, steps)
        is_finished = round_name(number) in run.folder.record.finished_steps
        if best.score <= to_beat and not (run.config.spends_budget or is_finished):
            run.terminal.say(f"Relabelling stops: round {number - 1} did not improve on validation.")
            break
        if not (trained := _train_round(run, number, best, steps)):
            break
        records, to_beat = ranked([*records, *trained]), best.score
        if run.config.audit_folds and any(record.shortened_to for record in trained):
            break  # Further rounds would be shorter still, and leave the audit no time.
    return records


def _train_round(run: Run, number: int, best: ScoredEnsemble, steps: Candidates) -> list[TrialRecord]:
    """Each trial continues one network with cross-entropy. Those of the `best` ensemble come first."""
    settings, step = run.config.relabel, round_name(number)
    by_id = {record.id: record for records in steps.values() for record in records}
    best_first = dict.fromkeys(r.id for r in [*best.trials, *ranked(by_id.values())] if r.checkpoint)
    starts = [(by_id[id], member) for id in best_first for member in range(by_id[id].members)]
    judges = run.ledger.trials(AUDIT) if number == 1 and run.config.folds_beside_teacher else []
    inputs = [*best.trials, *(record for record, _ in starts[: settings.trials]), *judges]
    discard_if_outdated(
        run.folder, [*map(round_name, range(number, settings.rounds + 1))], inputs, run.terminal.say
    )
    beliefs = save_ensemble_beliefs(run, best.ensemble, step, by_teacher=bool(judges))

    def parents(params: Params) -> list[TrialRecord]:
        return [by_id[params["start"]]] if "start" in params else []

    def suggest(trial: Trial) -> Params:
        record, member = starts[trial.number % len(starts)]
        origin = by_id[list(record.parents)[member]] if record.members > 1 else record
        return {
            "start": record.id,
            "member": member,
            **inherited(origin.params, *OF_A_NETWORK),
            **_longer_epochs(run),
            "mixup_alpha": settings.mixup_alpha[trial.number % len(settings.mixup_alpha)],
            "learning_rate": settings.learning_rate,
        }

    def method(params: Params) -> Relabelling:
        return Relabelling(
            member=run.member_spec(params),
            start=next(((run.checkpoint(x), params["member"]) for x in parents(params)), None),
            beliefs=beliefs,
            refresh=settings.refresh,
            refresh_from=settings.refresh_from,
            mixup_alpha=params["mixup_alpha"],
            distortion=settings.distortion,
        )

    is_last = number == settings.rounds
    plan = SweepPlan(
        step=step,
        trials=settings.trials,
        epochs=settings.epochs,
        schedule=settings.schedule,
        suggest=suggest,
        method=method,
        parents=parents,
        warm_starts=run.carried.get(RELABEL, ()) if number == 1 else (),
        keep=settings.trials,
        withholds=True,
        prefers_late_epochs=True,
        may_diverge=True,
        time_share=run.time_share(LAST_RELABEL if is_last else RELABEL),
        may_be_skipped=True,
    )
    if is_last and run.config.spends_budget:
        plan = replace(plan, epochs=STRETCH * plan.epochs, time_share=STRETCHED_SHARE, needs_every_trial=True)
    records = run_sweep(run, plan)
    beliefs.unlink(missing_ok=True)
    return records


def _longer_epochs(run: Run) -> Params:
    """A search can afford only a small part of a large dataset. The networks that ship should see it all."""
    training, images = run.config.training, run.manifest.counts["train"]
    steps = run.config.relabel.steps_an_epoch(training, images)
    return {"training.max_steps_per_epoch": steps} if steps > training.steps_an_epoch(images) else {}
