"""After every choice is made: the one look at the test split, and the export."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from coteach.auditing.teacher import Features
from coteach.runs.steps import ENSEMBLE, FINAL, LINEAR
from coteach.runs.summary import POOLED, RIVAL
from orchestrator.execution.run import Run
from orchestrator.steps.ensemble import FinalModel
from orchestrator.steps.fitted import fitted_earlier
from trainables.inference.jobs import classify_images, export_ensemble
from trainables.inference.linear_jobs import predict_from_trusted, predict_with_trusted


@dataclass(frozen=True)
class Scores:
    program: bytes
    torch_version: str
    test_predictions: dict[str, np.ndarray]
    """Of each step's best trial, `final` and any rival. Empty without a test split."""
    test_confidence: np.ndarray | None
    """The final model's confidence in each test prediction."""
    rival_val_predictions: dict[str, np.ndarray]


def score_and_export(run: Run, choice: FinalModel) -> Scores:
    run.terminal.say("Scoring and exporting the ensemble", style="bold")
    test, detector = run.table.of("test"), run.outlier_detector
    rows = {step: run.alone(record) for step, record in choice.best_of_step.items()} | {
        FINAL: choice.ensemble
    }
    tests = {
        row: partial(classify_images, ensemble, run.data, test) for row, ensemble in rows.items() if len(test)
    }

    with run.step(ENSEMBLE):
        outliers = (run.encoder.spec(run.manifest, frozen=True), detector) if detector else None
        export = partial(export_ensemble, choice.ensemble, run.data, run.manifest.stored_size, outliers)
        program, torch_version = run.do(export, "exporting", on_cpus=True)
        answers = dict(zip(tests, run.do_all(list(tests.values()), "scoring"), strict=True))
        on_val, on_test = _rivals(run)
        on_test |= {row: labels_N for row, (labels_N, _) in answers.items()}
        run.tracker.log(
            ENSEMBLE,
            params={record.id: record.checkpoint for record in [*choice.trials, *choice.refitted]},
            metrics={
                "temperature": choice.ensemble.temperature,
                "final.val_accuracy": choice.val_accuracy,
                f"cross_fitted_val_{run.config.metric}": choice.cross_fitted_accuracy,
            },
        )
    return Scores(program, torch_version, on_test, answers[FINAL][1] if answers else None, on_val)


def _rivals(run: Run) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The simple rivals' classes for val and for test. One learns only the trusted images."""
    if not (run.has_features and run.manifest.trusted_val) or run.budget.overrun:
        return {}, {}
    penalty = linear.params["penalty"] if (linear := fitted_earlier(run, LINEAR)) else None
    features, work = Features.at_hand(run), "fitting the simple rivals"
    on_val_N, on_test_N = run.do(partial(predict_with_trusted, features, penalty), work)
    if not len(on_test_N):
        return {POOLED: on_val_N}, {}
    return {POOLED: on_val_N}, {
        RIVAL: run.do(partial(predict_from_trusted, features), work),
        POOLED: on_test_N,
    }
