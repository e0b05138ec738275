"""What the noisy labels say about the candidates for the final model."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from coteach.quality.near_ties import CLEAR_LEAD, SelectionGuard
from coteach.quality.sampling import stratified_rows
from coteach.quality.withheld import WithheldLabels
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import BASELINE, LINEAR, TEACHER
from orchestrator.execution.run import Run
from orchestrator.steps.held_out import on_withheld, withheld_images
from orchestrator.steps.teacher import stored_audit
from trainables.inference.jobs import classify_images

IMAGES_TO_DOUBT_BY = 2000


def selection_guard(run: Run, candidates: Sequence[TrialRecord]) -> SelectionGuard:
    """With a teacher, the noisy labels are evidence too, and there are many more of them.

    A network has seen them, which can only flatter it. If it still predicts fewer of them than the teacher
    does without having seen them, it is doubted. Heads on frozen features learn from the teacher and see
    what it sees, so there the teacher stays unless it is clearly beaten.
    """
    average_ties = run.config.ensemble.average_ties
    teacher = next((row for row, record in enumerate(candidates) if record.step == TEACHER), None)
    if teacher is None:
        return SelectionGuard(average_ties)
    if run.table.is_withheld_N.any():
        return SelectionGuard(average_ties, teacher, withheld=_withheld_labels(run, candidates))
    others = [row for row in range(len(candidates)) if row != teacher]
    train = run.table.of("train")
    sample = train.take(rows := stratified_rows(train.labels_N, IMAGES_TO_DOUBT_BY))
    jobs = [partial(classify_images, run.alone(candidates[row]), run.data, sample) for row in others]
    shares = [
        (found_N == sample.labels_N).mean() for found_N, _ in run.do_all(jobs, "scoring on the given labels")
    ]
    expected = stored_audit(run).agreement
    least = expected - CLEAR_LEAD * np.sqrt(expected * (1 - expected) / len(rows))
    doubted = frozenset(row for row, share in zip(others, shares, strict=True) if share < least)
    return SelectionGuard(average_ties, teacher if run.encoder.settings.frozen else None, doubted)


def _withheld_labels(run: Run, candidates: Sequence[TrialRecord]) -> WithheldLabels:
    """The baseline has learnt those labels, so it takes no part."""
    judged = {row: x for row, x in enumerate(candidates) if x.step not in (BASELINE, LINEAR)}
    found = on_withheld(run, list(judged.values()))
    return WithheldLabels(withheld_images(run).labels_N, dict(zip(judged, found, strict=True)))
