"""What the noisy labels say about the candidates for the final model."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from coteach.audit.workspace import Workspace
from coteach.quality.near_ties import CLEAR_LEAD, SelectionGuard
from coteach.quality.sampling import stratified_rows
from coteach.runs.ledger import TrialRecord
from coteach.runs.steps import TEACHER
from coteach.runs.teacher_audit import TeacherAudit
from orchestrator.execution.tasks import results_of
from trainables.inference.jobs import count_agreement

IMAGES_TO_DOUBT_BY = 2000


def selection_guard(run: Workspace, candidates: Sequence[TrialRecord]) -> SelectionGuard:
    """With a teacher, the noisy labels are evidence too, and there are many more of them.

    A network has seen them, which can only flatter it. If it still predicts fewer of them than the teacher
    does without having seen them, it is doubted. Heads on frozen features learn from the teacher and see
    what it sees, so there the teacher stays unless it is clearly beaten.
    """
    average_ties = run.config.ensemble.average_ties
    teacher = next((row for row, record in enumerate(candidates) if record.step == TEACHER), None)
    if teacher is None:
        return SelectionGuard(average_ties)
    others = [row for row in range(len(candidates)) if row != teacher]
    rows = stratified_rows(run.data.split("train").with_labels(run.given_labels).labels, IMAGES_TO_DOUBT_BY)
    files = [run.checkpoint(candidates[row]) for row in others]
    job = partial(count_agreement, files, run.inputs, run.config.data.cache, run.given_labels, rows)
    (shares,) = results_of(run, [job], "scoring on the given labels")
    expected = TeacherAudit.read(run.folder.teacher_audit).agreement
    least = expected - CLEAR_LEAD * np.sqrt(expected * (1 - expected) / len(rows))
    doubted = frozenset(row for row, share in zip(others, shares, strict=True) if share < least)
    return SelectionGuard(average_ties, teacher if run.architecture.frozen_features else None, doubted)
