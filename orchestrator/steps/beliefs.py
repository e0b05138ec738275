"""Asking workers what networks believe about the training images, and what follows for the labels."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from coteach.audit.workspace import Workspace
from coteach.core.storage import Location
from coteach.quality.label_audit import Verdict
from coteach.quality.noise import Beliefs
from coteach.runs.beliefs import save_beliefs
from orchestrator.execution.tasks import results_of
from trainables.inference.jobs import Rows, form_beliefs, judge_labels
from trainables.specs import EnsembleSpec


def predict_beliefs(
    run: Workspace, questions: Sequence[tuple[EnsembleSpec, Rows]], labels: Location | None
) -> list[Beliefs]:
    inputs = run.inputs, run.config.data.cache, labels
    jobs = [partial(form_beliefs, ensemble, *inputs, rows) for ensemble, rows in questions]
    return results_of(run, jobs, "predicting the training images")


def judge_given_labels(run: Workspace, beliefs: Beliefs, labels_N: NDArray[np.int64]) -> Verdict:
    """They are those of train, and perhaps of val after it."""
    manifest, scenes_N = run.data.manifest, run.data.joined(["val"]).scenes
    trusted_N, scenes_N = (
        run.is_reviewed(len(labels_N)),
        None if scenes_N is None else scenes_N[: len(labels_N)],
    )
    job = partial(
        judge_labels, beliefs, labels_N, len(manifest.classes), trusted_N, scenes_N, manifest.trusted_val
    )
    return results_of(run, [job], "estimating the label noise", on_cpus=True)[0]


def save_teacher_beliefs(run: Workspace, teacher: EnsembleSpec, step: str) -> Location:
    """The file from which a step's trials take their first targets. It is left out if none will start."""
    file = run.folder.targets / f"{step}.safetensors"
    if step not in run.folder.state.finished_steps and not run.budget.is_spent and not file.exists():
        save_beliefs(predict_beliefs(run, [(teacher, "train")], run.given_labels)[0], file)
    return file
