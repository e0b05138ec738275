"""Asking workers what networks believe about the training images, and what follows for the labels."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from coteach.auditing.teacher import Features
from coteach.core.executor import Allocation
from coteach.core.storage import Location
from coteach.data.image_table import ImageTable
from coteach.networks.specs import EnsembleSpec
from coteach.quality.label_audit import LabelAudit
from coteach.quality.network_audit import judge
from coteach.quality.noise import Beliefs
from coteach.quality.sampling import grouping_by
from coteach.quality.types import Labels
from coteach.runs.step_results import save_beliefs
from orchestrator.execution.run import Run
from trainables.inference.jobs import form_beliefs


def predict_beliefs(run: Run, questions: Sequence[tuple[EnsembleSpec, ImageTable]]) -> list[Beliefs]:
    jobs = [partial(form_beliefs, ensemble, run.data, images) for ensemble, images in questions]
    return run.do_all(jobs, "predicting the training images")


def predict_in_parts(run: Run, images: ImageTable, judges: Sequence[tuple[EnsembleSpec, Labels]]) -> Beliefs:
    """In the images' order. Each ensemble judges its own rows, and together those are all of them."""
    answers = predict_beliefs(run, [(ensemble, images.take(rows)) for ensemble, rows in judges])
    return Beliefs.join(*answers).take(np.concatenate([rows for _, rows in judges]).argsort())


def judge_labels(run: Run, beliefs: Beliefs, images: ImageTable) -> LabelAudit:
    return run.do(partial(_judge, beliefs, images), "estimating the label noise", on_cpus=True)


def save_ensemble_beliefs(run: Run, ensemble: EnsembleSpec, step: str, by_teacher: bool = False) -> Location:
    """The file from which a step's trials take their first targets. It is left out if none will start.

    `by_teacher` asks the teacher and the folds' networks, since the ensemble would repeat what it learnt.
    """
    file = run.folder.targets / f"{step}.safetensors"
    if step not in run.folder.record.finished_steps and not run.budget.is_spent and not file.exists():
        images, features = (
            run.table.of("train", "unlabelled"),
            Features.at_hand(run).with_networks(run.folder),
        )
        if by_teacher and features.network_beliefs:
            audit = run.do(partial(features.audit, images.without_withheld_labels()), "judging the labels")
            save_beliefs(audit.beliefs.holding(images.labels_N, len(images.classes)), file)
        else:
            save_beliefs(predict_beliefs(run, [(ensemble.for_beliefs(), images)])[0], file)
    return file


def _judge(beliefs: Beliefs, images: ImageTable, allocation: Allocation) -> LabelAudit:
    scenes_N = grouping_by(images.scenes_N)
    return judge(
        beliefs, images.labels_N, len(images.classes), images.is_reviewed_N, scenes_N, images.trusted_val
    )
