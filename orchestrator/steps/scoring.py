"""After every choice is made: the one look at the test split, and the export."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from coteach.core.executor import Job
from coteach.quality.metrics import score
from coteach.quality.noise_range import NoiseRange
from coteach.runs.steps import ENSEMBLE, FINAL, LINEAR
from coteach.runs.summary import POOLED, RIVAL
from orchestrator.execution.run import Run
from orchestrator.execution.tasks import results_of
from orchestrator.steps.audit import Audit
from orchestrator.steps.ensemble import Choice
from orchestrator.steps.fitted import features_of, fitted_earlier
from trainables.inference.feature_jobs import predict_with_trusted
from trainables.inference.jobs import classify_split, export_program, fit_trusted_only, predict_split
from trainables.specs import EnsembleSpec


@dataclass(frozen=True)
class Scores:
    test_accuracy: dict[str, float]
    """The accuracy of each step's best trial, `final` and any rival. Empty without a test split."""
    noise_rate: float
    flagged: int
    program: bytes
    torch_version: str
    test_balanced_accuracy: dict[str, float] = field(default_factory=dict)
    audit_is_out_of_fold: bool = False
    test_predictions: dict[str, np.ndarray] = field(default_factory=dict)
    test_confidence: np.ndarray | None = None
    """The final model's confidence in each test prediction."""
    rival_val_predictions: dict[str, np.ndarray] = field(default_factory=dict)
    noise_range: NoiseRange | None = None


def score_and_export(run: Run, choice: Choice, audit: Audit) -> Scores:
    run.terminal.say("Scoring and exporting the ensemble", style="bold")
    manifest = run.data.manifest
    tests = _tests(run, choice) if "test" in manifest.counts else {}

    with run.step(ENSEMBLE):
        export = partial(
            export_program,
            choice.ensemble,
            manifest.stored_size,
            run.weights,
            outlier_detector=run.inspected.found.outlier_detector,
        )
        ((program, torch_version),) = results_of(run, [export], "exporting", on_cpus=True)
        predicted = results_of(run, list(tests.values()), "scoring") if tests else []
        answers = dict(zip(tests, predicted, strict=True))
        on_val, on_test = _rivals(run)
        on_test |= {row: answer.labels for row, answer in answers.items()}
        plain, balanced = (
            {row: score(labels_N, run.data.split("test").labels, metric) for row, labels_N in on_test.items()}
            for metric in ("accuracy", "balanced_accuracy")
        )
        run.tracker.log(
            ENSEMBLE,
            params={record.id: record.checkpoint for record in [*choice.trials, *choice.refitted]},
            metrics={
                "temperature": choice.ensemble.temperature,
                "final.val_accuracy": choice.val_accuracy,
                f"cross_fitted_val_{run.config.metric}": choice.cross_fitted_accuracy,
            },
        )
    return Scores(
        plain,
        audit.noise_rate,
        audit.flagged,
        program,
        torch_version,
        balanced,
        audit.is_out_of_fold,
        test_predictions=on_test,
        test_confidence=answers[FINAL].confidence if answers else None,
        rival_val_predictions=on_val,
        noise_range=audit.noise_range,
    )


def _tests(run: Run, choice: Choice) -> dict[str, Job]:
    inputs = run.inputs, run.config.data.cache
    rows = {step: EnsembleSpec(checkpoints={run.checkpoint(r): 1}) for step, r in choice.best_of_step.items()}
    jobs: dict[str, Job] = {
        row: partial(predict_split, ensemble, *inputs, "test") for row, ensemble in rows.items()
    }
    jobs[FINAL] = partial(classify_split, choice.ensemble, *inputs, "test")
    return jobs


def _rivals(run: Run) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The simple rivals' classes for val and for test. One learns only the trusted images."""
    if not (run.has_features and run.data.manifest.trusted_val) or run.budget.overrun:
        return {}, {}
    penalty = linear.params["penalty"] if (linear := fitted_earlier(run, LINEAR)) else None
    jobs: list[Job] = [partial(predict_with_trusted, features_of(run), penalty)]
    if "test" in run.data.manifest.counts:
        jobs.append(partial(fit_trusted_only, run.features, run.config.data.cache))
    (on_val_N, on_test_N), *alone = results_of(run, jobs, "fitting the simple rivals")
    return {POOLED: on_val_N}, {RIVAL: alone[0].labels, POOLED: on_test_N} if alone else {}
