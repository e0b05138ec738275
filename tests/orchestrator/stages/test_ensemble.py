from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from orchestrator.stages.conclude import explain_choice
from orchestrator.stages.ensemble import choose_ensemble, cross_fitted_accuracy, fit_temperature

STEPS = ("baseline", "stage_one", "stage_two")


@pytest.mark.parametrize(
    ("correct", "winner", "words"),
    [
        ((6, 7, 8), "stage_two", "The final model is stage_two-000"),
        ((6, 8, 7), "stage_one", "Stage two did not beat stage_one-000 on validation"),
        ((6, 8, 8), "stage_one", "the earlier model wins"),
        ((9, 7, 8), "baseline", "Stage one and stage two did not beat baseline-000"),
    ],
)
def test_a_later_step_must_be_better_to_win(correct, winner, words):
    steps = [[SimpleNamespace(id=f"{s}-000", step=s, correct=n)] for s, n in zip(STEPS, correct, strict=True)]
    run = SimpleNamespace(
        data=SimpleNamespace(split={"val": SimpleNamespace(labels=np.zeros(10, int))}.get),
        val_probabilities=lambda record: np.eye(2)[(np.arange(10) >= record.correct).astype(int)],
    )
    choice = choose_ensemble(run, steps)
    assert choice.final.step == winner
    assert words in explain_choice(choice)


def test_cross_fitting_gives_no_credit_for_a_lucky_pick():
    correct = np.random.default_rng(0).random((500, 400)) < 0.5
    labels = np.arange(400) % 4
    assert correct.mean(1).max() > 0.56
    assert cross_fitted_accuracy(correct, labels) < 0.53
    assert cross_fitted_accuracy(correct[:1], labels) == correct[0].mean()


@given(st.integers(0, 2**31), st.floats(0.2, 3))
def test_the_temperature_that_made_the_labels_is_found(seed, temperature):
    random = np.random.default_rng(seed)
    logits = 2 * random.normal(size=(4000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    found = fit_temperature(softmax(logits * temperature, axis=1), labels)
    assert found == pytest.approx(temperature, rel=0.1)


def test_a_small_flawless_set_does_not_make_the_model_certain():
    probabilities = np.array([[0.7, 0.3]] * 9)
    calibrated = softmax(np.log(probabilities[0]) / fit_temperature(probabilities, np.zeros(9, int)))
    assert calibrated[0] == pytest.approx(0.95, abs=1e-3)
