"""Keeping some given labels from the sweeps, and ending a run early if they show no gain from training."""

import math
from dataclasses import replace

import numpy as np

from coteach.data.image_table import LEARNT, WITHHELD
from coteach.runs.steps import RELABEL, STAGE_TWO
from orchestrator.execution.run import Run
from orchestrator.steps.ensemble import Candidates, choose_ensemble

MOST_WITHHELD = 2000


def withhold_labels(run: Run) -> None:
    """Whole scenes, spread over the classes, and always the same ones."""
    if run.config.withholds_labels:
        train, is_withheld_N = run.table.of("train"), np.zeros(len(run.table), bool)
        folds = max(round(1 / run.config.teacher.withheld_share), math.ceil(len(train) / MOST_WITHHELD))
        is_withheld_N[train.prepared_rows_N[train.fold_rows(folds - 1, folds)]] = True
        roles_N = run.table.earlier_roles_N  # In a warm start, only what its networks have not learnt.
        is_withheld_N &= ~run.table.in_scenes_with(roles_N == LEARNT)
        is_withheld_N[train.prepared_rows_N[train.earlier_roles_N == WITHHELD]] = True
        run.store_table(replace(run.table, is_withheld_N=is_withheld_N))


def training_pays(run: Run, candidates: Candidates) -> bool:
    """After stage one: whether its networks add to the teacher. With no withheld labels, they may."""
    if not run.table.is_withheld_N.any() or run.ledger.trials(STAGE_TWO) or run.carried.get(RELABEL):
        return True
    if pays := len(choose_ensemble(run, candidates).trials) > 1:
        run.folder.record.notes.pop("withheld", None)
        run.terminal.say("Stage one's networks add to the teacher, so training goes on.")
    else:
        note = "No network of stage one added clearly to the teacher, so the later sweeps were left out."
        run.terminal.say(run.folder.record.notes.setdefault("withheld", note))
    return pays
