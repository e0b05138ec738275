"""What candidates say of images that they have not learnt, as they would say it in the final model."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from coteach.auditing.teacher import Features
from coteach.core.executor import Job
from coteach.core.storage import Location
from coteach.data.image_table import AUDITED, ImageTable
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import TEACHER
from orchestrator.execution.run import Run
from trainables.inference.jobs import predict_images


def withheld_images(run: Run) -> ImageTable:
    return run.table.take(np.flatnonzero(run.table.is_withheld_N))


def on_val(run: Run, records: Sequence[TrialRecord]) -> list[np.ndarray]:
    """A trial stores its answers to the images as they are. One that learnt any turn is asked again."""
    val = run.table.of("val")
    jobs = {
        run.checkpoint(x): partial(predict_images, run.alone(x, turns=True), run.data, val)
        for x in records
        if not x.is_fitted and run.member_spec(x.params).learnt_any_turn
    }
    found = _do_once(run, jobs, "validation images")
    return [
        found[file] if (file := run.checkpoint(x)) in found else run.val_probabilities(x) for x in records
    ]


def on_withheld(run: Run, records: Sequence[TrialRecord]) -> list[np.ndarray]:
    """The teacher has learnt their labels, so one that lacks them stands in for it."""
    audited, withheld = run.table.of(*AUDITED), withheld_images(run)
    stand_in = partial(Features.at_hand(run).predict_unseen, audited, np.flatnonzero(audited.is_withheld_N))
    jobs = {
        run.checkpoint(x): stand_in
        if x.step == TEACHER
        else partial(predict_images, run.alone(x, turns=True), run.data, withheld)
        for x in records
    }
    return list(_do_once(run, jobs, "withheld images").values())


def _do_once(run: Run, jobs: Mapping[Location, Job[np.ndarray]], images: str) -> dict[Location, np.ndarray]:
    known = run.held_out_answers
    if new := {(file, images): job for file, job in jobs.items() if (file, images) not in known}:
        known.update(zip(new, run.do_all(list(new.values()), f"predicting the {images}"), strict=True))
    return {file: known[file, images] for file in jobs}
