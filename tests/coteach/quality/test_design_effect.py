import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coteach
from coteach.quality.design_effect import groups_with_their_scenes, independent_units, label_correlation
from coteach.quality.sampling import grouping_by

ROWS = np.arange(2000)
GROUPS = ROWS // 100 * 100


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_group_is_worth_less_the_more_its_labels_agree(share):
    random = np.random.default_rng(0)
    labels = np.where(random.random(len(ROWS)) < share, ROWS // 100 % 4, random.integers(4, size=len(ROWS)))
    assert label_correlation(labels, GROUPS) == pytest.approx(share**2, abs=0.03)
    worth = len(ROWS) / (1 + 99 * label_correlation(labels, GROUPS))
    assert len(np.unique(independent_units(labels, ROWS, GROUPS))) == pytest.approx(worth, abs=10)


@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 11)), min_size=1))
def test_a_unit_holds_whole_scenes_of_one_group(rows):
    labels, scenes = np.array(rows).T
    units = independent_units(labels, grouping_by(scenes), grouping_by(scenes // 4))
    assert (units[grouping_by(scenes)] == units).all() and (scenes[units] // 4 == scenes // 4).all()


def test_a_shared_scene_joins_small_groups_but_look_alikes_do_not_chain_large_ones():
    scenes = np.where(ROWS % 100 == 0, (ROWS - 1).clip(min=0), ROWS)
    assert (groups_with_their_scenes(GROUPS, scenes) == GROUPS).all()
    assert groups_with_their_scenes(ROWS // 2 * 2, scenes)[97:103].tolist() == [96, 98, 98, 98, 98, 102]


def test_a_few_large_sites_with_mixed_labels_can_still_be_judged():
    random = np.random.default_rng(0)
    truth = random.integers(4, size=len(ROWS))
    features = random.normal(size=(len(ROWS), 16)) + 3 * np.eye(4, 16)[truth]
    labels = np.where(random.random(len(ROWS)) < 0.3, random.integers(4, size=len(ROWS)), truth)
    found = coteach.audit(features, labels, groups=ROWS // 250)
    assert found.can_judge and (found.table.suggested_label == truth).mean() > 0.9
