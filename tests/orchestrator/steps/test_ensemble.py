from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from coteach.data.image_table import SPLITS, ImageTable
from orchestrator.config.schema import Config
from orchestrator.steps.ensemble import choose_ensemble
from tests.support import member_spec

STEPS = ("baseline", "stage_one", "stage_two")


@pytest.mark.parametrize(
    ("correct", "winner", "words"),
    [
        ((6, 7, 8), "stage_two", "The final model is stage_two-000 alone"),
        ((6, 8, 7), "stage_one", "Stage two did not beat stage_one-000 on validation"),
        ((6, 8, 8), "stage_one", "the earlier model wins"),
        ((9, 7, 8), "baseline", "Stage one and stage two did not beat baseline-000"),
    ],
)
def test_a_later_step_must_be_better_to_win(correct, winner, words):
    steps = {
        step: [
            SimpleNamespace(
                id=f"{step}-000",
                step=step,
                checkpoint=step,
                members=1,
                correct=count,
                is_fitted=False,
                params={},
            )
        ]
        for step, count in zip(STEPS, correct, strict=True)
    }
    run = SimpleNamespace(
        config=Config(ensemble={"average_ties": False}),
        val_labels_N=np.zeros(10, int),
        table=replace(
            ImageTable.of_labels(np.zeros(10, int), "ab"), splits_N=np.full(10, SPLITS.index("val"))
        ),
        member_spec=lambda params: member_spec(),
        held_out_answers={},
        checkpoint=lambda record: Path(record.checkpoint),
        val_probabilities=lambda record: 0.1 + 0.8 * np.eye(2)[1 * (np.arange(10) >= record.correct)],
    )
    choice = choose_ensemble(run, steps)
    assert (choice.best_step, choice.val_accuracy) == (winner, max(correct) / 10)
    assert words in choice.explain()[0]
    assert "10 validation images are too few" in choice.explain()[-1]
