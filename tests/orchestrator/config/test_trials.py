"""Any field of a trial can be a dimension of the search."""

import optuna
import pytest

from coteach.core.errors import InputError
from coteach.networks.losses import try_out_loss
from orchestrator.config.loading import load_config
from orchestrator.config.schema import Relabel
from orchestrator.config.trials import searched_encoders, searched_losses, trial_settings
from trainables.specs import Training

FROZEN = ("backbone", {"name": "tests.factories:patches", "frozen": True})


def searching(stage="stage_one", *more, **space):
    return load_config(overrides=[*more, *((f"{stage}.space.{key}", x) for key, x in space.items())])


def drawn(config, count=20):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    return [trial_settings(config, config.stage_one.space.suggest(study.ask())) for _ in range(count)]


def test_values_choices_and_ranges_reach_the_trial_with_the_types_of_their_fields():
    space = {
        "training.batch_size": {"low": 16, "high": 64},
        "training.weight_decay": {"low": 0, "high": 1},
        "augmentation.flip": [True, False],
        "schedule.milestones": [[0.5], [0.3, 0.6]],
        "schedule.kind": "step",
    }
    trials = drawn(searching("stage_one", ("training.momentum", 0.5), **space))
    assert all(16 <= x.training.batch_size <= 64 and 0 < x.training.weight_decay < 1 for x in trials)
    assert {x.augmentation.flip for x in trials} == {True, False}
    assert {x.schedule.milestones for x in trials} == {(0.5,), (0.3, 0.6)}
    assert {(x.schedule.kind, x.training.momentum) for x in trials} == {("step", 0.5)}


def test_every_encoder_that_a_trial_draws_is_known_beforehand():
    space = {"encoder.name": ["tests.factories:maps", "small_cnn"], "encoder.image_size": [16, 24]}
    main, *others = searched_encoders(config := searching("stage_one", FROZEN, **space))
    assert main == config.main_encoder and set(others) == {x.encoder for x in drawn(config)}
    assert {(x.name, x.frozen) for x in others} == {("tests.factories:maps", True), ("small_cnn", False)}


@pytest.mark.parametrize(
    ("stage", "space", "message"),
    [
        ("stage_one", {"training.wieght_decay": [0.1]}, "wieght_decay"),
        ("stage_one", {"optimiser": ["adam"]}, "optimiser"),
        ("stage_one", {"training.momentum": [0.5, 2]}, "less than 1"),
        ("stage_one", {"training.momentum": []}, "at least one choice"),
        ("stage_one", {"training.momentum": {"low": 0.9, "high": 0.1}}, "training.momentum"),
        ("stage_one", {"encoder.image_size": {"low": 16, "high": 32}}, "needs a list of choices"),
        ("stage_one", {"loss.t1": [0.5]}, "write t1"),
        ("stage_one", {"loss.params.q": [0.5]}, "needs stage_one.space.loss.function"),
        ("stage_one", {"loss.function": "tests.factories:missing"}, "missing"),
        ("stage_one", {"loss.function": "tests.factories:mean_loss"}, "one loss for each image"),
        ("stage_one", {"loss.function": "tests.factories:mean_loss", "loss.params.r": 1}, "argument 'r'"),
        ("stage_two", {"encoder.name": ["small_cnn"]}, "continues stage one's networks"),
    ],
)
def test_a_wrong_dimension_is_refused_with_its_cause(stage, space, message):
    with pytest.raises(InputError, match=message):
        searched_encoders(config := searching(stage, **space))
        list(map(try_out_loss, searched_losses(config)))


@pytest.mark.parametrize(("images", "steps"), [(320, 10), (2600, 50), (64_000, 1000)])
def test_relabel_epochs_grow_with_a_dataset_that_is_too_large_for_the_search(images, steps):
    training = Training(batch_size=32, max_steps_per_epoch=50)
    assert Relabel(min_share_per_epoch=0.5).steps_an_epoch(training, images) == steps
    assert Relabel().steps_an_epoch(training, images) == min(steps, 50)
