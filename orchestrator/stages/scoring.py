"""After every choice is made: the one look at the test split, and the export."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from label_quality.metrics import score
from orchestrator.execution.run import Run
from orchestrator.execution.tasks import Job, results_of
from orchestrator.runs.steps import ENSEMBLE, FINAL
from orchestrator.runs.summary import RIVAL
from orchestrator.stages.audit import Audit
from orchestrator.stages.ensemble import Choice
from trainables.inference.jobs import classify_split, export_program, fit_trusted_only, predict_split
from trainables.specs import EnsembleSpec


@dataclass(frozen=True)
class Scores:
    test_accuracy: dict[str, float]
    """The accuracy of each step's best trial, `final` and any `trusted_only`. Empty without a test split."""
    noise_rate: float
    flagged: int
    program: bytes
    torch_version: str
    test_balanced_accuracy: dict[str, float] = field(default_factory=dict)
    audit_is_out_of_fold: bool = False
    test_predictions: dict[str, np.ndarray] = field(default_factory=dict)
    test_confidence: np.ndarray | None = None
    """The final model's confidence in each test prediction."""


def score_and_export(run: Run, choice: Choice, audit: Audit) -> Scores:
    run.terminal.say("Scoring and exporting the ensemble", style="bold")
    manifest = run.data.manifest
    tests = _tests(run, choice) if "test" in manifest.counts else {}

    with run.step(ENSEMBLE):
        export = partial(export_program, choice.ensemble, manifest.stored_size, run.weights)
        (program, torch_version), *predicted = results_of(run, [export, *tests.values()], "scoring")
        answers = dict(zip(tests, predicted, strict=True))
        plain, balanced = (
            {
                row: score(answer.labels, run.data.split("test").labels, metric)
                for row, answer in answers.items()
            }
            for metric in ("accuracy", "balanced_accuracy")
        )
        run.tracker.log(
            ENSEMBLE,
            params={record.id: record.checkpoint for record in choice.trials},
            metrics={
                "temperature": choice.ensemble.temperature,
                "val_accuracy": choice.val_accuracy,
                "cross_fitted_val_accuracy": choice.cross_fitted_accuracy,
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
        test_predictions={row: answer.labels for row, answer in answers.items()},
        test_confidence=answers[FINAL].confidence if answers else None,
    )


def _tests(run: Run, choice: Choice) -> dict[str, Job]:
    inputs = run.inputs, run.config.data.cache
    rows = {step: EnsembleSpec(checkpoints={run.checkpoint(r): 1}) for step, r in choice.best_of_step.items()}
    jobs: dict[str, Job] = {
        row: partial(predict_split, ensemble, *inputs, "test") for row, ensemble in rows.items()
    }
    jobs[FINAL] = partial(classify_split, choice.ensemble, *inputs, "test")
    # With good features, ignoring the unreliable labels altogether is a real rival.
    if run.architecture.frozen_features and run.data.manifest.trusted_val and not run.budget.overrun:
        jobs[RIVAL] = partial(fit_trusted_only, *inputs)
    return jobs
