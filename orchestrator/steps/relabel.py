"""Relabel rounds: the best networks so far train on, with targets from the calibrated ensemble."""

from dataclasses import replace

from optuna import Trial

from coteach.runs.ledger import TrialRecord, ranked
from coteach.runs.steps import LAST_RELABEL, RELABEL, round_name
from orchestrator.config.schema import EarlyStopping
from orchestrator.execution.run import Run
from orchestrator.steps.beliefs import save_teacher_beliefs
from orchestrator.steps.ensemble import Steps, Teacher, choose_teacher
from orchestrator.steps.stage_one import member_spec
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from search_spaces.stages import Params
from trainables.specs import Relabelling

COMPRESSION_KEYS = ("compression", "sigma", "p")
# A last round that is to spend the time budget plans so many times its epochs, in this share of what is left.
STRETCH, STRETCHED_SHARE = 100, 0.92


def relabel_rounds(run: Run, earlier: Steps) -> list[TrialRecord]:
    """Go on while each round improves the ensemble's validation score. Returns all trials, best first."""
    records: list[TrialRecord] = []
    # The teacher has learnt the validation labels, so nothing that they score may learn from it.
    earlier = {step: [r for r in trials if not r.is_fitted] for step, trials in earlier.items()}
    to_beat = -1.0
    for number in range(1, run.config.relabel.rounds + 1):
        steps = {**earlier, RELABEL: records}
        teacher = choose_teacher(run, steps)
        is_finished = round_name(number) in run.folder.state.finished_steps
        if teacher.score <= to_beat and not (run.config.spends_budget or is_finished):
            run.terminal.say(f"Relabelling stops: round {number - 1} did not improve on validation.")
            break
        if not (trained := _train_round(run, number, teacher, steps)):
            break
        records, to_beat = ranked([*records, *trained]), teacher.score
        if run.config.audit_folds and any(record.shortened_to for record in trained):
            break  # Further rounds would be shorter still, and leave the audit no time.
    return records


def _train_round(run: Run, number: int, teacher: Teacher, steps: Steps) -> list[TrialRecord]:
    """Each trial continues one network, the teacher's own first, with its compression and cross-entropy."""
    settings, step = run.config.relabel, round_name(number)
    by_id = {record.id: record for records in steps.values() for record in records}
    best_first = dict.fromkeys(r.id for r in [*teacher.trials, *ranked(by_id.values())] if r.checkpoint)
    starts = [(by_id[id], member) for id in best_first for member in range(by_id[id].members)]
    beliefs = save_teacher_beliefs(run, teacher.ensemble, step)

    def suggest(trial: Trial) -> Params:
        record, member = starts[trial.number % len(starts)]
        origin = by_id[list(record.parents)[member]] if record.members > 1 else record
        return {
            "start": record.id,
            "member": member,
            **{key: origin.params[key] for key in COMPRESSION_KEYS if key in origin.params},
            "mixup_alpha": settings.mixup_alpha[trial.number % len(settings.mixup_alpha)],
            "learning_rate": settings.learning_rate,
        }

    def method(params: Params) -> Relabelling:
        return Relabelling(
            member=member_spec(run, params),
            start=(run.checkpoint(by_id[params["start"]]), params["member"]),
            teacher=beliefs,
            reviewed=run.reviewed_rows,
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
        early_stopping=EarlyStopping(enabled=False),
        suggest=suggest,
        method=method,
        parents=lambda params: [by_id[params["start"]]],
        labels=run.given_labels,
        keep=settings.trials,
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
