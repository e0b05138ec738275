"""Choosing the final model, from validation probabilities alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.ensembling import cross_fitted_accuracy, select
from orchestrator.run import Run
from orchestrator.sweep.ledger import TrialRecord
from trainables.specs import EnsembleSpec


@dataclass(frozen=True)
class Choice:
    best_of_step: dict[str, TrialRecord]
    """Without the steps that gave no model."""
    trials: list[TrialRecord]
    """Those in the ensemble. The first is the best of all steps."""
    ensemble: EnsembleSpec
    val_predictions: NDArray[np.int64]
    val_accuracy: float
    cross_fitted_accuracy: float

    @property
    def best_step(self) -> str:
        return next(step for step, record in self.best_of_step.items() if record is self.trials[0])

    def explain(self) -> list[str]:
        best, steps = self.trials[0], list(self.best_of_step)
        notes = []
        if later := " and ".join(steps[steps.index(self.best_step) + 1 :]).replace("_", " ").capitalize():
            notes.append(f"{later} did not beat {best.id} on validation, so the earlier model wins.")
        if others := ", ".join(record.id for record in self.trials[1:]):
            return [*notes, f"The final model is {best.id}, averaged with {others}."]
        return [*notes, f"The final model is {best.id} alone: adding others did not help on validation."]


def choose_ensemble(run: Run, steps: Mapping[str, Sequence[TrialRecord]]) -> Choice:
    """Steps come in their order, each ranked, so a later trial must be better than an earlier to lead."""
    labels = run.data.split("val").labels
    candidates = [record for records in steps.values() for record in records if record.checkpoint]
    probabilities = np.stack([run.val_probabilities(record) for record in candidates])
    members, max_members = [record.members for record in candidates], run.config.ensemble.max_members
    selection = select(probabilities, labels, members, max_members)
    predictions = selection.predict(probabilities).argmax(1)
    return Choice(
        best_of_step={step: records[0] for step, records in steps.items() if records},
        trials=[candidates[row] for row in selection.temperatures],
        ensemble=EnsembleSpec(
            checkpoints={run.checkpoint(candidates[row]): t for row, t in selection.temperatures.items()},
            temperature=selection.temperature,
        ),
        val_predictions=predictions,
        val_accuracy=float((predictions == labels).mean()),
        cross_fitted_accuracy=cross_fitted_accuracy(probabilities, labels, members, max_members),
    )
