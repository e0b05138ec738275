import numpy as np
import pytest
import torch

from coteach.quality.noise import Beliefs, fit_noise
from coteach.quality.types import UNLABELLED
from tests.trainables.test_loop import DEVICES
from trainables.engine import warm_noise
from trainables.engine.warm_noise import WarmNoise


def beliefs_about(true_N, labels_N, classes, skill, random):
    logits_NC = skill * (skill * np.eye(classes)[true_N] + random.normal(size=(len(true_N), classes)))
    return Beliefs.likeliest(torch.tensor(logits_NC).softmax(1).float().numpy(), labels_N)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("classes", [3, 10, 40])
@pytest.mark.parametrize(("teacher", "distance"), [("fair", 0.02), ("fooled", 0.1)])
def test_a_few_rounds_on_better_beliefs_give_the_targets_of_a_whole_fit(
    device, classes, teacher, distance, monkeypatch
):
    monkeypatch.setattr(warm_noise, "VALUES_PER_BLOCK", 1000 * classes)
    random = np.random.default_rng(classes)
    true_N = random.integers(classes, size=4000)
    labels_N = np.where(random.random(4000) < 0.35, (true_N + 1) % classes, true_N)
    labels_N[:50], is_reviewed_N = UNLABELLED, np.arange(4000) >= 3950
    earlier, later = (beliefs_about(true_N, labels_N, classes, skill, random) for skill in (2, 2.5))
    if teacher == "fooled":
        earlier = beliefs_about(labels_N, labels_N, classes, 2, random)

    warm = WarmNoise(fit_noise(earlier, labels_N, classes, is_reviewed_N), labels_N, is_reviewed_N, device)
    classes_NK = torch.tensor(later.classes_NK, device=device).long()
    found_NK = warm.targets(classes_NK, torch.tensor(later.probabilities_NK, device=device)).cpu().numpy()
    whole_NK = fit_noise(later, labels_N, classes, is_reviewed_N).posterior.probabilities_NK
    assert found_NK.sum(1) == pytest.approx(1, abs=1e-5)
    assert np.abs(found_NK - whole_NK / whole_NK.sum(1, keepdims=True)).sum(1).mean() < distance
    assert np.array_equal(found_NK[3950:], later.classes_NK[3950:] == labels_N[3950:, None])
