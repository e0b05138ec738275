"""The baseline: plain training, tuned. It is the figure to beat."""

import time
from functools import partial

from coteach.auditing.teacher import Features
from coteach.quality.near_ties import is_clearly_more_accurate
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import BASELINE, LINEAR
from orchestrator.execution.run import Run
from orchestrator.steps.fitted import fitted_earlier, record_fitted
from orchestrator.steps.stage_one import seconds_to_score, stage_one_schedule, supervised_method
from orchestrator.sweep.plan import SweepPlan
from orchestrator.sweep.tuning import run_sweep
from trainables.inference.linear_jobs import tune_linear

RATE_FACTOR = 3


def train_baseline(run: Run) -> list[TrialRecord]:
    """Cross-entropy with stage one's network and schedule. On frozen features, also a linear model."""
    config = run.config
    epochs, schedule = stage_one_schedule(config, run.manifest.counts["train"])
    plan = SweepPlan(
        step=BASELINE,
        trials=config.baseline.trials,
        epochs=epochs + config.stage_one.further_epochs,
        schedule=schedule,
        suggest=lambda trial: {"learning_rate": learning_rate(config.baseline.learning_rate, trial.number)},
        method=lambda params: supervised_method(run, params),
        warm_starts=run.carried.get(BASELINE, ()),
        may_diverge=True,
        keep=1,
        time_share=run.time_share(BASELINE),
    )
    networks = [record for record in run_sweep(run, plan) if record.checkpoint]
    if networks:
        run.budget.reserve(seconds_to_score(run, networks[0]))
    if not (config.baseline.linear and run.encoder.settings.frozen):
        return networks
    with run.step(LINEAR):
        linear = fit_linear(run)
        run.tracker.log(LINEAR, params=linear.params)
        run.tracker.log_best(LINEAR, linear)
    # A network's epoch and rate were chosen on these same images, so a small lead is selection bias.
    new_N, old_N = (run.val_probabilities(record).argmax(1) for record in ([*networks, linear][0], linear))
    network_leads = is_clearly_more_accurate(new_N, old_N, run.val_labels_N, config.metric)
    if network_leads:
        return [*networks, linear]
    run.tracker.log_best(BASELINE, linear)
    return [linear, *networks]


def learning_rate(first: float, trial: int) -> float:
    """Lower and higher by turns, and ever further from the first."""
    return float(f"{first * RATE_FACTOR ** ((trial + 1) // 2 * (-1) ** trial):.3g}") if trial else first


def fit_linear(run: Run) -> TrialRecord:
    if record := fitted_earlier(run, LINEAR):
        return record
    started, job = time.perf_counter(), partial(tune_linear, Features.at_hand(run))
    model, penalty, probabilities_NC = run.do(job, "tuning a linear model")
    return record_fitted(run, LINEAR, model, {"penalty": penalty}, probabilities_NC, started)
