"""Asking workers what networks believe about the training images, and what follows for the labels."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from orchestrator.run import Run
from orchestrator.tasks import results_of
from trainables.jobs import Rows, form_beliefs, judge_labels
from trainables.noise import Beliefs, Verdict
from trainables.specs import EnsembleSpec
from trainables.storage import Location


def ask(run: Run, questions: Sequence[tuple[EnsembleSpec, Rows]], labels: Location | None) -> list[Beliefs]:
    inputs = run.inputs, run.config.data.cache, labels
    jobs = [partial(form_beliefs, ensemble, *inputs, rows) for ensemble, rows in questions]
    return results_of(run, jobs, "predicting the training images")


def judge(run: Run, beliefs: Beliefs, labels_N: NDArray[np.int64]) -> Verdict:
    job = partial(judge_labels, beliefs, labels_N, len(run.data.manifest.classes))
    return results_of(run, [job], "estimating the label noise")[0]


def teach(run: Run, teacher: EnsembleSpec, step: str) -> Location:
    """The file from which a step's trials take their first targets. It is left out if none will start."""
    file = run.folder.targets / f"{step}.safetensors"
    if step not in run.folder.state.finished_steps and not run.budget.is_spent and not file.exists():
        ask(run, [(teacher, "train")], run.given_labels)[0].save(file)
    return file
