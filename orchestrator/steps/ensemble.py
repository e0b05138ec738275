"""Choosing ensembles by their validation probabilities: the final model, and each relabel round's source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from coteach.networks.specs import EnsembleSpec
from coteach.quality.ensembling import (
    NO_GUARD,
    Selection,
    cross_fitted_probabilities,
    is_clearly_better,
    reweighted,
    select,
)
from coteach.quality.metrics import score
from coteach.quality.near_ties import SelectionGuard, is_too_small
from coteach.quality.types import CalibrationKind
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import TEACHER
from orchestrator.execution.run import Run
from orchestrator.steps.held_out import on_val
from orchestrator.steps.selection_guard import selection_guard
from trainables.inference.jobs import predict_images

Candidates = Mapping[str, Sequence[TrialRecord]]
"""Each step's ranked trials, in the steps' order. A later trial must beat an earlier one to lead."""


@dataclass(frozen=True)
class ScoredEnsemble:
    trials: list[TrialRecord]
    ensemble: EnsembleSpec
    score: float


@dataclass(frozen=True)
class FinalModel:
    best_of_step: dict[str, TrialRecord]
    """The best trial of each step that gave a model."""
    trials: list[TrialRecord]
    """The trials in the ensemble. The first is the best of all steps."""
    ensemble: EnsembleSpec
    val_predictions: NDArray[np.int64]
    """The ensemble's class for each validation image, with its calibration cross-fitted."""
    val_accuracy: float
    cross_fitted_accuracy: float
    """The score in the run's metric, with the choice of members cross-fitted too."""
    cross_fitted_predictions: NDArray[np.int64]
    cross_fitted_confidences: NDArray[np.floating]
    val_probabilities: NDArray[np.floating]
    """The final model's probabilities, with the teacher's cross-fitted."""
    best_step: str
    """The step of the first trial, which need not be that step's best."""
    guard: SelectionGuard = NO_GUARD
    is_val_too_small: bool = False
    refitted: Sequence[TrialRecord] = ()
    """These went on from chosen trials, with the validation images, and have their places in `ensemble`."""

    @property
    def has_learnt_val(self) -> bool:
        return self.has_teacher or bool(self.refitted)

    @property
    def has_teacher(self) -> bool:
        return any(record.step == TEACHER for record in self.trials)

    def explain(self) -> list[str]:
        best, steps = self.trials[0], list(self.best_of_step)
        notes, evidence = [], "validation"
        if self.guard.withheld:
            evidence += f" and on {len(self.guard.withheld.labels_W):,} withheld training labels"
        if self.guard.incumbent is not None and self.has_teacher and len(self.trials) == 1:
            notes.append(f"The final model is the teacher alone: nothing beat it clearly on {evidence}.")
        elif self.guard.withheld:
            notes.append(f"{self._describe()} They were chosen on {evidence}.")
        else:
            if later := [step.replace("_", " ") for step in steps[steps.index(self.best_step) + 1 :]]:
                losers = " and ".join(filter(None, [", ".join(later[:-1]), later[-1]])).capitalize()
                notes.append(f"{losers} did not beat {best.id} on validation, so the earlier model wins.")
            notes.append(self._describe())
        if starts := " and ".join(sorted(record.params["start"] for record in self.refitted)):
            notes.append(
                f"{starts} then learnt the validation images too. The validation score is from before."
            )
        if self.has_teacher:
            notes.append(
                "The teacher learnt the validation labels too, so its score on them is cross-fitted."
            )
        if self.is_val_too_small and not self.guard.withheld:
            notes.append(
                f"{len(self.val_predictions):,} validation images are too few to choose between models "
                "that are within about five points of each other. More trusted labels would help."
            )
        return notes

    def _describe(self) -> str:
        extras = ["mirror images"] * self.ensemble.flip + ["class biases"] * bool(self.ensemble.correction)
        uses = f" It uses {' and '.join(extras)}." if extras else ""
        if len(self.trials) > 1 and (weights := self.ensemble.weights):
            *first, last = (f"{x.id} ({weight:.0%})" for x, weight in zip(self.trials, weights, strict=True))
            return f"The final model is the weighted mean of {', '.join(first)} and {last}.{uses}"
        if others := ", ".join(record.id for record in self.trials[1:]):
            return f"The final model is {self.trials[0].id}, averaged with {others}.{uses}"
        return (
            f"The final model is {self.trials[0].id} alone: adding others did not help on validation.{uses}"
        )


def choose_final(run: Run, steps: Candidates) -> FinalModel:
    config = run.config
    flip = config.ensemble.flip and config.augmentation.flip and not run.encoder.settings.frozen
    counts_C = np.bincount(run.table.of("train").labels_N)
    return choose_ensemble(
        run, steps, _calibration_kind(run), flip, config.ensemble.weights_of(run.table.classes, counts_C)
    )


def best_ensemble(run: Run, steps: Candidates) -> ScoredEnsemble:
    candidates, labels, config = _candidates(steps), run.val_labels_N, run.config
    probabilities = np.stack([run.val_probabilities(record) for record in candidates])
    members = [record.members for record in candidates]
    selection = select(
        probabilities, labels, members, config.ensemble.max_members, _calibration_kind(run), config.metric
    )
    return ScoredEnsemble(
        trials=[candidates[row] for row in selection.temperatures],
        ensemble=_spec(run, candidates, selection, flip=False),
        score=score(selection.held_out_NC.argmax(1), labels, config.metric),
    )


def choose_ensemble(
    run: Run,
    steps: Candidates,
    calibration: CalibrationKind = "temperature",
    flip: bool = False,
    class_weights_C: np.ndarray | None = None,
) -> FinalModel:
    """`calibration` and `flip` are what it may use, if that clearly helps."""
    candidates, labels, metric = _candidates(steps), run.val_labels_N, run.config.metric
    rules = (
        labels,
        [record.members for record in candidates],
        run.config.ensemble.max_members,
        calibration,
        metric,
    )
    probabilities = np.stack(on_val(run, candidates))
    guard = replace(selection_guard(run, candidates), scenes_N=run.table.of("val").scenes_N)
    selection = select(probabilities, *rules, guard=guard)
    if flip:
        val = run.table.of("val")
        jobs = [partial(predict_images, run.alone(x, flip, turns=True), run.data, val) for x in candidates]
        flipped = np.stack(run.do_all(jobs, "scoring mirror images"))
        for row, record in enumerate(candidates):
            if record.step == TEACHER:  # It knows these images.
                flipped[row] = probabilities[row]
        best_alone = max(score(alone.argmax(1), labels, metric) for alone in probabilities)
        rival = select(
            flipped, *rules, lead=next(iter(selection.temperatures)), floor=best_alone, guard=guard
        )
        flip = score(rival.held_out_NC.argmax(1), labels, metric) >= best_alone and is_clearly_better(
            rival.held_out_NC, selection.held_out_NC, labels, metric
        )
        if flip:
            probabilities, selection = flipped, rival
        del flipped  # It is as large as all the probabilities, and cross-fitting copies those.
    cross_fitted_NC = cross_fitted_probabilities(probabilities, *rules, guard=guard)
    if class_weights_C is not None:
        selection = selection.with_class_weights(class_weights_C)
        cross_fitted_NC = reweighted(cross_fitted_NC, class_weights_C)
    predictions, lead = selection.held_out_NC.argmax(1), candidates[next(iter(selection.temperatures))]
    cross_fitted_N = cross_fitted_NC.argmax(1)
    return FinalModel(
        best_of_step={step: records[0] for step, records in steps.items() if records},
        trials=[candidates[row] for row in selection.temperatures],
        ensemble=_spec(run, candidates, selection, flip),
        val_predictions=predictions,
        val_accuracy=score(predictions, labels),
        cross_fitted_accuracy=score(cross_fitted_N, labels, metric),
        cross_fitted_predictions=cross_fitted_N,
        cross_fitted_confidences=cross_fitted_NC.max(1),
        val_probabilities=selection.predict(probabilities),
        best_step=next(step for step, records in steps.items() if lead in records),
        guard=guard,
        is_val_too_small=is_too_small(score(predictions, labels, metric), labels, metric),
    )


def _candidates(steps: Candidates) -> list[TrialRecord]:
    return [record for records in steps.values() for record in records if record.checkpoint]


def _calibration_kind(run: Run) -> CalibrationKind:
    """Class biases that were fitted to noisy labels would learn the noise."""
    return run.config.ensemble.calibration if run.manifest.trusted_val else "temperature"


def _spec(run: Run, candidates: Sequence[TrialRecord], selection: Selection, flip: bool) -> EnsembleSpec:
    return EnsembleSpec(
        checkpoints={run.checkpoint(candidates[row]): value for row, value in selection.temperatures.items()},
        weights=selection.weights,
        temperature=selection.temperature,
        correction=selection.correction,
        flip=flip,
        turns=True,
    )
