import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.problem import Problem, t1_warmup
from search_spaces.ranges import Range, bounds, nearest
from search_spaces.stages import StageOneSpace, StageTwoSpace


def draw(suggest, count, starting_points=()):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    for point in starting_points:
        study.enqueue_trial(point)
    return [suggest(study.ask()) for _ in range(count)]


def test_stage_one_is_conditional_and_stays_in_its_ranges():
    space = StageOneSpace()
    points = draw(space.suggest, 60)
    assert {point["compression"] for point in points} == {"nested", "dropout", "none"}
    for point in points:
        compression = point.pop("compression")
        assert ("sigma" in point, "p" in point) == (compression == "nested", compression == "dropout")
        assert all(nearest(getattr(space, name), value) == value for name, value in point.items())


def test_stage_one_starts_from_the_papers_recipes():
    space = StageOneSpace()
    paper = {"t1": 1, "t2": 1, "mixup_alpha": 1, "learning_rate": 0.1}
    first = draw(space.suggest, 4, space.starting_points())
    assert paper | {"compression": "nested", "sigma": 50} in first
    assert paper | {"compression": "dropout", "p": 0.5} in first
    assert any(point["t1"] < 1 < point["t2"] for point in first)


def test_starting_points_obey_the_users_ranges():
    space = StageOneSpace(
        compression="nested",
        sigma=[10, 20],
        t1=0.7,
        t2=1,
        mixup_alpha=0,
        learning_rate={"low": 0.2, "high": 0.3},
    )
    expected = {
        "compression": "nested",
        "sigma": 20,
        "t1": 0.7,
        "t2": 1,
        "mixup_alpha": 0,
        "learning_rate": 0.2,
    }
    assert space.starting_points() == draw(space.suggest, 1, space.starting_points()) == [expected]


def test_stage_two_starts_from_several_pairs():
    starts = StageTwoSpace().starting_points(["a+b", "a+c", "b+c"], 0.2, tries_bold=True)
    assert [point["pair"] for point in starts] == ["a+b", "a+b", "a+c", "b+c"]


def test_stage_two_tries_a_forget_rate_of_zero_on_the_best_pair():
    space, pairs = StageTwoSpace(), ["a+b", "a+c"]
    points = draw(lambda trial: space.suggest(trial, pairs), 20, space.starting_points(pairs))
    assert ("a+b", 0) in [(point["pair"], point["forget_rate"]) for point in points[:2]]
    assert {point["pair"] for point in points} == set(pairs)


@given(st.lists(st.floats(-9, 9), min_size=1), st.floats(-20, 20))
def test_nearest_is_allowed_and_no_allowed_value_is_nearer(choices, value):
    low, high = bounds(tuple(choices))
    closest = min(abs(choice - value) for choice in choices)
    assert abs(nearest(tuple(choices), value) - value) == closest
    inside = nearest(Range(low=low, high=high), value)
    assert low <= inside <= high and abs(inside - value) <= closest


@pytest.mark.parametrize(
    "space",
    [
        {"p": 1},
        {"sigma": [0, 5]},
        {"t2": 0.9},
        {"t1": 0},
        {"t1": 1.2},
        {"compression": []},
        {"p": "nan"},
        {"p": []},
    ],
)
def test_impossible_spaces_are_refused(space):
    with pytest.raises(ValueError, match=next(iter(space))):
        StageOneSpace(**space)


@pytest.mark.parametrize(
    ("noise", "allowed", "starts"),
    [(0.4, (0.25, 0.55), [0.4, 0.5, 0.3]), (0, (0, 0.15), [0, 0.1]), (0.97, (0.75, 0.9), [0.9, 0.87])],
)
def test_the_noise_estimate_centres_the_forget_rates(noise, allowed, starts):
    space = StageTwoSpace().around(noise)
    assert bounds(space.forget_rate) == allowed
    assert [point["forget_rate"] for point in space.starting_points(["a+b"], noise)] == pytest.approx(starts)


def test_forget_rates_that_the_user_listed_stay():
    assert StageTwoSpace(forget_rate=[0.1, 0.7]).around(0.4).forget_rate == (0.1, 0.7)


problems = st.builds(
    Problem,
    st.integers(2, 5000),
    st.integers(1, 4096),
    st.integers(4, 10**7),
    st.integers(1, 10**6),
    st.floats(0, 1),
)


@given(problems)
def test_any_problem_gives_ranges_within_the_default_ones_that_hold_its_starting_points(problem):
    whole = StageOneSpace()
    space = StageOneSpace.model_validate(whole.around(problem).model_dump())
    starts = space.starting_points(problem)
    assert [point["compression"] for point in starts] == ["dropout", "nested", "none"]
    for point in draw(space.suggest, 5, starts):
        del point["compression"]
        for name, value in point.items():
            assert nearest(getattr(whole, name), value) == nearest(getattr(space, name), value) == value


def test_the_search_follows_the_noise_and_the_classes_but_leaves_a_users_range_alone():
    clean, noisy, many = (
        Problem(classes, 256, 20_000, 2000, x) for classes, x in [(10, 0), (10, 0.4), (100, 0.4)]
    )
    assert noisy.t1 < clean.t1 and noisy.t2 > many.t2 > 1
    assert many.sigma > noisy.sigma and many.learning_rate > noisy.learning_rate
    assert t1_warmup(100) > t1_warmup(10) > 0
    space = StageOneSpace(t1={"low": 0.7, "high": 0.9}).around(noisy)
    assert bounds(space.t1) == (0.7, 0.9) and bounds(space.t2) == (1, 1.5)


def test_the_first_trials_take_the_further_choices_in_turn():
    space = StageOneSpace(
        compression=["none"], trainable=["all", "adapters", "head"], labels=["cleaned", "agreed"]
    )
    assert [(point["trainable"], point["labels"]) for point in space.starting_points()] == [
        ("all", "cleaned"),
        ("adapters", "agreed"),
        ("head", "cleaned"),
    ]
