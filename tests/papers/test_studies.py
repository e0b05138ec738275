import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.fashion_mnist import DEBIAN_FOLDER
from benchmarks.papers import bias_variance, information_sorting, two_temperature
from benchmarks.papers.__main__ import NAMES
from tests.support import REPOSITORY


@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(2, 6), st.floats(0.1, 20), st.booleans())
def test_theorem_1_the_risk_is_bias_plus_variance_plus_entropy(seed, draws, classes, spread, is_one_hot):
    torch.manual_seed(seed)
    log_q_SNC = (spread * torch.randn(draws, 5, classes).double()).log_softmax(-1)
    p_NC = torch.randn(5, classes).double().softmax(-1)
    if is_one_hot:
        p_NC = torch.eye(classes).double()[p_NC.argmax(1)]
    terms = bias_variance.decompose(p_NC, log_q_SNC)
    assert terms.risk == pytest.approx(terms.bias + terms.variance + terms.entropy, abs=1e-9)
    assert min(terms) > -1e-9 and (draws > 1 or terms.variance < 1e-9)


@given(st.integers(0, 10**6))
def test_the_taught_decoder_is_a_distribution_whose_normaliser_is_at_least_one(seed):
    torch.manual_seed(seed)
    log_q_SNC, teacher_NC = torch.randn(3, 5, 4).log_softmax(-1), torch.randn(5, 4).softmax(-1)
    log_taught_SNC, normalisers_SN = bias_variance.taught(log_q_SNC, teacher_NC)
    assert torch.allclose(log_taught_SNC.exp() * normalisers_SN[..., None], log_q_SNC.exp() ** teacher_NC)
    assert normalisers_SN.min() >= 1


def test_information_is_the_labels_entropy_for_a_channel_that_tells_them_and_none_for_noise():
    labels_N, noise_N = np.arange(10_000) % 4, np.random.default_rng(0).random(10_000)
    assert information_sorting.information(labels_N + noise_N, labels_N) == pytest.approx(np.log(4), abs=0.01)
    assert information_sorting.information(noise_N, labels_N) < 0.01
    assert information_sorting.information(np.zeros(10_000), labels_N) == 0


@pytest.mark.parametrize(("noise", "rows"), [("small_margin", [2, 3]), ("large_margin", [18, 19])])
def test_margin_noise_flips_a_tenth_of_the_labels_among_those_that_the_model_gets_right(noise, rows):
    _, signs_N = two_temperature.spoil(noise, torch.ones(20, 3), torch.ones(20), torch.arange(20) - 1.5)
    assert torch.where(signs_N < 0)[0].tolist() == rows


def papers(*words):
    command = [sys.executable, "-m", "benchmarks.papers", *map(str, words)]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)


@pytest.mark.skipif(not DEBIAN_FOLDER.exists(), reason="needs Debian's dataset-fashion-mnist")
@pytest.mark.slow
def test_every_study_gives_its_key_and_its_figure(tmp_path):
    result = papers(*NAMES, "--json", "--seeds", 1, "--effort", 0.01, "--folder", tmp_path)
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert tuple(found) == NAMES
    assert all(Path(found[name]["figure"]).stat().st_size for name in NAMES if name != "cifar")
    assert min(found["toy-regression"][key] for key in ("plain_mse", "nested_k1_mse")) > 0
    for noise in two_temperature.NOISES:
        assert all(
            0 <= found["two-temperature"][noise][loss] <= 1 for loss in ("logistic", "two_temperature")
        )
    variances = {mask: found["bias-variance"][mask]["stage_one"]["variance"] for mask in bias_variance.MASKS}
    assert abs(variances.pop("plain")) < 1e-9 < min(variances.values())
    assert all(cell["not_run"] for cell in found["cifar"]["cells"].values())
