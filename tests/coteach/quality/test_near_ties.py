import numpy as np
from scipy.special import softmax

from coteach.quality.ensembling import select
from coteach.quality.near_ties import SelectionGuard, is_clearly_more_accurate, is_too_small


def candidates(skills, images, seed):
    """Their errors are partly shared, as those of models on one dataset are."""
    random = np.random.default_rng(seed)
    labels = np.arange(images) % 6
    errors = 0.8 * random.normal(size=(images, 6)) + 0.6 * random.normal(size=(len(skills), images, 6))
    return softmax(2 * (np.reshape(skills, (-1, 1, 1)) * np.eye(6)[labels] + errors), axis=2), labels


def mean_test_accuracy(skills, guard):
    scores = []
    for seed in range(25):
        probabilities, labels = candidates(skills, 2060, seed)
        selection = select(probabilities[:, :60], labels[:60], [1] * len(skills), 6, guard=guard)
        scores.append((selection.predict(probabilities[:, 60:]).argmax(1) == labels[60:]).mean())
    return np.mean(scores)


def test_with_few_images_averaging_near_ties_beats_picking_the_luckiest():
    skills = [2.3, 2.2, 2.1, 2, 1.9, 1.9]
    assert (
        mean_test_accuracy(skills, SelectionGuard(average_ties=True))
        > mean_test_accuracy(skills, SelectionGuard()) + 0.005
    )


def test_with_many_images_or_a_clear_lead_nothing_is_averaged_for_its_own_sake():
    probabilities, labels = candidates([2.3, 0.3], 60, 0)
    assert list(select(probabilities, labels, [1, 1], 6, guard=SelectionGuard(True)).temperatures) == [0]
    probabilities, labels = candidates([2.3, 2.3, 2.3], 2000, 0)
    assert select(probabilities, labels, [1] * 3, 6, guard=SelectionGuard(True)) == select(
        probabilities, labels, [1] * 3, 6
    )
    assert is_too_small(0.85, labels[:60], "accuracy") and not is_too_small(0.85, labels, "accuracy")


def test_an_incumbent_yields_only_to_a_clear_lead():
    def chosen(skills, seed):
        probabilities, labels = candidates(skills, 100, seed)
        return list(
            select(
                probabilities, labels, [1] * len(skills), 2, guard=SelectionGuard(incumbent=0)
            ).temperatures
        )

    assert sum(chosen([2.4, 2.1, 2.1, 2.1], seed) == [0] for seed in range(20)) >= 19
    assert all(chosen([1, 3], seed)[0] == 1 for seed in range(5))


def test_a_doubted_candidate_needs_a_clear_lead_to_take_part():
    guard = SelectionGuard(average_ties=True, doubted=frozenset({1}))
    for skills, takes_part in ([2, 2.1], False), ([1, 3], True):
        probabilities, labels = candidates(skills, 100, 0)
        assert (1 in select(probabilities, labels, [1, 1], 6, guard=guard).temperatures) == takes_part


def test_a_lead_that_tuning_on_the_same_images_often_gives_is_not_clear():
    labels = np.zeros(500, int)
    old = 1 * (np.arange(500) < 109)
    for gained, is_clear in (43, False), (60, True):  # It also loses 24 images.
        new = 1 * ((np.arange(500) >= gained) & (np.arange(500) < 133))
        assert is_clearly_more_accurate(new, old, labels, "accuracy") == is_clear
