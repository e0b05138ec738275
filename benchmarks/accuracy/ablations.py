"""What each part adds: a finished Fashion-MNIST run's later steps, again, each with one part changed.

Accuracy is on spare images, which are in none of the run's splits, so that designs can be chosen by it.
"""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.accuracy.finished import FinishedRun
from benchmarks.parallel import in_parallel
from coteach.networks.checkpoints import Checkpoint
from coteach.networks.members import Ensemble
from coteach.networks.specs import EnsembleSpec
from coteach.quality.ensembling import select
from coteach.quality.network_audit import judge
from coteach.quality.noise import Beliefs
from coteach.quality.types import CalibrationKind
from coteach.runs.ledger import TrialRecord
from coteach.runs.step_results import save_beliefs
from trainables.inference.jobs import form_beliefs
from trainables.specs import CoTeaching, Distortion, Relabelling

Spare = tuple[np.ndarray, np.ndarray]
"""Images, and the names of their classes."""

PLAIN_STEPS = ("baseline", "stage_one", "stage_two")
ALL_STEPS = (*PLAIN_STEPS, "relabel_1")
CO_TEACHING: dict[str, dict[str, Any]] = {
    "as run": {},
    "selection over all classes": {"selection": "overall"},
    "forget rate 0.2": {"forget_rate": 0.2},
}
RELABELLING: dict[str, dict[str, Any]] = {
    "every part": {},
    "no refresh": {"refresh": 0},
    "refresh from the first epoch": {"refresh_from": 0},
    "with cutout": {"distortion": Distortion(cutout=0.4)},
    "no Mixup": {"mixup_alpha": 0},
    "given labels as targets": {"beliefs": None},
}
ENSEMBLES: dict[str, tuple[Sequence[str], int | None, CalibrationKind, bool]] = {
    "of the two stages": (PLAIN_STEPS, None, "temperature", False),
    "of the two stages, with class biases": (PLAIN_STEPS, None, "matrix", False),
    "the best trial alone": (ALL_STEPS, 1, "temperature", False),
    "of all steps": (ALL_STEPS, None, "temperature", False),
    "of all steps, with class biases": (ALL_STEPS, None, "matrix", False),
    "of all steps, with mirror images too": (ALL_STEPS, None, "matrix", True),
}
"""The steps, a cap on members, the calibration, and whether to flip."""


def ablate(run: FinishedRun, spare: Spare) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        beliefs = Path(scratch, "beliefs")
        save_beliefs(_beliefs(run, _chosen(run, PLAIN_STEPS)), beliefs)
        jobs = {
            **{
                f"Relabel: {name}": partial(_relabel, run, spare, beliefs, x)
                for name, x in RELABELLING.items()
            },
            **{f"Stage two: {name}": partial(_co_teach, run, spare, x) for name, x in CO_TEACHING.items()},
        }
        rows = dict(zip(jobs, in_parallel(jobs.values()), strict=True))
    audit = judge(_beliefs(run, _chosen(run, ALL_STEPS)), run.given, len(run.summary.classes))
    audits = {"out of fold": run.audit(), "in sample": run.score_audit(audit.is_flagged_N, -audit.of_given_N)}
    return rows | _ensembles(run, spare) | {f"Audit F1: {name}": x["f1"] for name, x in audits.items() if x}


def _co_teach(run: FinishedRun, spare: Spare, changes: dict[str, Any]) -> float:
    best, stage = run.trials("stage_two")[0], run.config.stage_two
    method = CoTeaching(
        checkpoints=[run.folder / file for file in best.parents.values()],
        **{"forget_rate": best.params["forget_rate"], "selection": stage.selection} | changes,
    )
    settings = {
        "epochs": stage.epochs,
        "schedule": stage.schedule,
        "learning_rate": best.params["learning_rate"],
    }
    return _accuracy(run, spare, _on_spare(run.train(by_validation=True, method=method, **settings), spare))


def _relabel(run: FinishedRun, spare: Spare, beliefs: Path, changes: dict[str, Any]) -> float:
    best, stage = run.trials("relabel_1")[0], run.config.relabel
    method = Relabelling(
        member=Checkpoint.load(run.checkpoint(best)).header.members[0],
        start=(run.folder / best.parents[best.params["start"]], best.params["member"]),
        beliefs=beliefs,
        mixup_alpha=stage.mixup_alpha[0],
        **stage.model_dump(include={"refresh", "refresh_from", "distortion"}),
    )
    if uses_given_labels := "beliefs" in changes:
        changes = {"beliefs": _certain_of_given(run, beliefs.with_name("given")), "refresh": 0}
    settings = stage.model_dump(include={"epochs", "schedule", "learning_rate"})
    network = run.train(by_validation=uses_given_labels, method=method.model_copy(update=changes), **settings)
    return _accuracy(run, spare, _on_spare(network, spare))


def _certain_of_given(run: FinishedRun, file: Path) -> Path:
    """Beliefs that are sure of every given label."""
    save_beliefs(Beliefs(run.given[:, None].astype(np.int32), np.ones((len(run.given), 1), np.float32)), file)
    return file


def _ensembles(run: FinishedRun, spare: Spare) -> dict[str, float]:
    """`select` still leaves out what validation does not support."""
    val, rows = run.split("val"), {}
    for name, (steps, most, freedom, flip) in ENSEMBLES.items():
        records = _records(run, steps)
        networks = [Ensemble(Checkpoint.load(run.checkpoint(r)).members(), flip=flip).eval() for r in records]
        on_val = np.stack([run.probabilities(network, "val") for network in networks])
        most = most or run.config.ensemble.max_members
        selection = select(on_val, val.labels, [r.members for r in records], most, freedom)
        on_spare: Any = {row: _on_spare(networks[row], spare) for row in selection.temperatures}
        rows[f"Ensemble: {name}"] = _accuracy(run, spare, selection.predict(on_spare))
    return rows


def _records(run: FinishedRun, steps: Sequence[str]) -> list[TrialRecord]:
    return [record for step in steps for record in run.trials(step)]


def _chosen(run: FinishedRun, steps: Sequence[str]) -> EnsembleSpec:
    records, labels = _records(run, steps), run.split("val").labels
    on_val = np.stack([np.load(run.folder / str(record.val_probabilities)) for record in records])
    selection = select(
        on_val, labels, [r.members for r in records], run.config.ensemble.max_members, "matrix"
    )
    checkpoints = {run.checkpoint(records[row]): value for row, value in selection.temperatures.items()}
    return EnsembleSpec(checkpoints=checkpoints, temperature=selection.temperature)


def _beliefs(run: FinishedRun, ensemble: EnsembleSpec) -> Beliefs:
    return form_beliefs(ensemble, run.data, run.table.of("train", "unlabelled"), {"CPU": 1})


@torch.no_grad()
def _on_spare(network: Ensemble, spare: Spare) -> np.ndarray:
    return torch.cat(list(map(network.cpu(), torch.tensor(spare[0]).split(256)))).numpy()


def _accuracy(run: FinishedRun, spare: Spare, probabilities_NC: np.ndarray) -> float:
    return float((np.array(run.summary.classes)[probabilities_NC.argmax(1)] == spare[1]).mean())
