"""The given labels choose among views, and a blend is what its formula says."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coteach
from coteach.quality.blending import View, ViewComponents, blend_of
from coteach.quality.views import choose_views, keeps_the_class
from coteach.runs.step_results import load_views, save_views

ROWS = np.arange(600)
TRUTH = ROWS % 4


def seen(signal, seed, strength=1.0):
    """Features that show only `signal`."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(signal.max() + 1, 24))
    return (strength * centres[signal] + random.normal(size=(len(signal), 24))).astype(np.float32)


def noisy(truth, rate=0.3):
    random = np.random.default_rng(9)
    return np.where(random.random(len(truth)) < rate, random.integers(0, 4, len(truth)), truth)


def choose(labels, scenes=ROWS, /, **arrays):
    return choose_views({name: View(x, [x.shape[1]]) for name, x in arrays.items()}, labels, scenes)


def test_two_views_that_each_show_half_are_joined_and_a_useless_one_is_left_out(tmp_path):
    views = {"first": seen(TRUTH % 2, 0), "useless": seen(TRUTH, 1, 0), "other": seen(TRUTH // 2, 2)}
    choice = choose(noisy(TRUTH), **views, constant=np.ones((600, 3)))
    assert choice.weights.keys() == {"first", "other"} and sum(choice.weights.values()) == pytest.approx(1)
    assert choice.first_agreement < 0.5 and choice.agreement > 0.7
    save_views(choice, tmp_path / "views")
    stored = load_views(tmp_path / "views")
    assert stored.weights == choice.weights
    assert np.array_equal(stored.blend.of(views)[:5], choice.blend.of(views)[:5])


def test_a_view_that_only_blurs_two_sharp_ones_is_left_out():
    halves = {"one": seen(TRUTH % 2, 1), "other": seen(TRUTH // 2, 2)}
    assert choose(noisy(TRUTH), blurred=seen(TRUTH, 0, 0.3), **halves).weights.keys() == halves.keys()


@pytest.mark.parametrize("labels", [noisy(TRUTH), noisy(TRUTH, 1), np.where(ROWS < 20, TRUTH, -1)])
def test_the_first_view_stays_as_it_is_unless_another_is_clearly_better(labels):
    choice = choose(labels, first=seen(TRUTH, 0, 0.6), weaker=seen(TRUTH, 1, 0.05))
    assert (choice.weights, choice.blend) == ({"first": 1}, None)


def test_a_view_that_only_recognises_scenes_does_not_win_by_their_shared_labels():
    scenes = ROWS // 4
    truth, labels = TRUTH[scenes], noisy(TRUTH)[scenes]
    views = {"classes": seen(truth, 0, 0.6), "scenes": seen(scenes, 1, 4)}
    assert "scenes" in choose(labels, **views).weights
    assert choose(labels, 4 * scenes, **views).blend is None


@settings(max_examples=20)
@given(
    widths=st.lists(st.integers(1, 40), min_size=1, max_size=3),
    weight=st.floats(0.1, 0.9),
    whitening=st.floats(0, 1),
    scale=st.sampled_from([1e-6, 1, 1e6]),
)
def test_each_view_has_its_weight_of_the_variance_whatever_its_scale(widths, weight, whitening, scale):
    rows, random = np.arange(50), np.random.default_rng(0)
    arrays = {"a": scale * (5 + random.normal(size=(50, sum(widths)))), "b": random.normal(size=(50, 7))}
    views = {
        "a": ViewComponents(View(arrays["a"], widths), rows),
        "b": ViewComponents(View(arrays["b"], [7]), rows),
    }
    blended = blend_of(views, {"a": weight, "b": 1 - weight}, whitening, rows).of(arrays)[rows]
    assert blended.mean(0) == pytest.approx(0, abs=1e-3)
    assert [blended[:, :-7].var(0).sum(), blended[:, -7:].var(0).sum()] == pytest.approx(
        [weight, 1 - weight], rel=0.01
    )


def test_the_audit_takes_views_by_name_and_predicts_from_those_that_it_chose():
    views = {"first": seen(TRUTH % 2, 0), "other": seen(TRUTH // 2, 2), "useless": seen(TRUTH, 1, 0)}
    found = coteach.audit(views, labels := noisy(TRUTH))
    assert found.views.keys() == {"first", "other"}
    assert (found.table.flagged == (labels != TRUTH)).mean() > 0.97
    assert (found.predict({name: views[name] for name in ("other", "first")}) == TRUTH).mean() > 0.97
    with pytest.raises(coteach.InputError, match="a dict that holds the view"):
        found.predict(views["first"])
    assert coteach.audit(views["first"], labels).views == {}


def test_frames_that_only_a_second_view_shows_alike_are_one_scene():
    scenes = ROWS // 4
    views = {"classes": seen(TRUTH[scenes], 0), "scenes": seen(TRUTH[scenes], 2) + seen(scenes, 1, 12)}
    labels = noisy(TRUTH)[scenes]
    found = coteach.audit(views, labels)
    assert 130 < found.scenes < 170
    assert found.noise_rate == pytest.approx((labels != TRUTH[scenes]).mean(), abs=0.04)


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({}, "a name for each"),
        ({"a": np.ones((600, 2)), "b": np.ones((5, 2))}, "'b' has 5"),
        ({"a": np.ones((600, 2)), "b": np.full((600, 2), np.nan)}, "In the view 'b'.*NaN"),
    ],
)
def test_a_faulty_view_is_named(views, message):
    with pytest.raises(coteach.InputError, match=message):
        coteach.audit(views, TRUTH)


def test_a_change_keeps_the_class_unless_it_hides_or_swaps_some():
    def keeps(changed):
        return keeps_the_class(seen(TRUTH, 0, 0.6), changed, noisy(TRUTH), ROWS)

    looks = np.r_[TRUTH, TRUTH]
    assert keeps(seen(looks, 0, 0.6)[600:])
    assert not keeps(seen(np.where(looks < 2, 1 - looks, looks), 0, 0.6)[600:])
    assert not keeps(seen(looks, 0, 0.2)[600:])


@pytest.mark.parametrize("shows_more", [True, False])
def test_a_small_loss_is_forgiven_only_if_the_changed_images_teach_something(shows_more, monkeypatch):
    monkeypatch.setattr("coteach.quality.views.HARMLESS_LOSS", 0)
    random, truth = np.random.default_rng(0), np.arange(900) % 225
    centres, facing = random.normal(size=(2, 225, 24)).astype(np.float32)
    noise, fresh = random.normal(size=(2, 900, 24)).astype(np.float32)
    changed = centres[truth] + 0.35 * facing[truth] + (fresh if shows_more else noise)
    assert keeps_the_class(centres[truth] + noise, changed, truth, np.arange(900)) == shows_more


@pytest.mark.parametrize("seed", range(5))
def test_features_that_tell_nothing_cannot_show_that_a_change_is_harmless(seed):
    labels = np.where(ROWS % 3, 0, TRUTH)
    assert keeps_the_class(seen(TRUTH, seed, 0), seen(TRUTH, seed + 9, 0), labels, ROWS) is None
