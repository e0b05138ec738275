import pytest
import yaml

from coteach.core.errors import InputError
from orchestrator.config.loading import load_config, parse_assignment
from search_spaces.presets import PRESETS
from search_spaces.ranges import Range


def with_set(*assignments, file=None):
    return load_config(file, map(parse_assignment, assignments))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config.yaml"


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_loads_and_survives_a_round_trip(preset, file):
    config = with_set(f"preset={preset}", "data.train=a", "data.val=b", "stage_one.space.p=0.2")
    file.write_text(yaml.safe_dump(config.model_dump(mode="json")))
    assert load_config(file) == config == with_set(f"preset={preset}", file=file)


@pytest.mark.parametrize("change", ["preset=smoke", "backbone={name: resnet18, pretrained: true}"])
def test_a_runs_config_refuses_a_change_that_it_would_undo(change, file):
    file.write_text(yaml.safe_dump(with_set("preset=quick").model_dump(mode="json")))
    with pytest.raises(InputError, match="would have no effect"):
        with_set(change, file=file)


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    assert with_set("out=~no such user").out.name == "~no such user"


def test_the_command_line_beats_the_file_which_beats_the_preset(file):
    file.write_text("preset: smoke\nstage_one: {trials: 7, epochs: 9}")
    config = with_set("stage_one.epochs=5", "stage_one.epochs=4", file=file)
    assert (config.stage_one.trials, config.stage_one.epochs, config.stage_two.trials) == (7, 4, 2)


def test_a_search_dimension_is_a_range_a_list_or_a_value(file):
    file.write_text(
        "stage_one:\n  space:\n    sigma: {high: 99}\n    t1: [0.5, 1]\n    learning_rate: 1e-2\n"
    )
    space = with_set("stage_one.space.mixup_alpha={low: 0.1, high: 2}", file=file).stage_one.space
    assert space.sigma == Range(low=15, high=99, log=True)
    assert (space.t1, space.learning_rate, space.mixup_alpha) == ((0.5, 1), (0.01,), Range(low=0.1, high=2))


@pytest.mark.parametrize("name", ["007", "no", "1.10", "2026-01-01", "données"])
def test_text_stays_text(name):
    assert with_set(f"name={name}").name == name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(file, encoding):
    file.write_text("name: café\r\naugmentation:\r\n  flip: No\r\n", encoding=encoding)
    config = load_config(file)
    assert (config.name, config.augmentation.flip) == ("café", False)


def test_paths_in_a_file_are_relative_to_it_and_flags_to_the_shell(file, tmp_path, monkeypatch):
    file.write_text("preset: quick\ndata: {train: pictures/train}")
    (tmp_path / "shell").mkdir()
    monkeypatch.chdir(tmp_path / "shell")
    data = with_set("data.val=val", file=file).data
    assert (data.train, data.val) == (f"{tmp_path}/pictures/train", f"{tmp_path}/shell/val")


def test_only_the_demo_turns_flips_off():
    assert not load_config().augmentation.flip
    assert with_set("data.train=a", "data.val=b").augmentation.flip


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("stage_one.trails=3", "stage_one.trails: unknown key (did you mean stage_one.trials?)"),
        ("epochs=3", "or stage_one.epochs or stage_two.epochs?"),
        ("stage_one.space.sigma.top=3", "stage_one.space.sigma.top: unknown key"),
        ("stage_one.trials=0", "stage_one.trials: Input should be greater than or equal to 1 (got 0)"),
        ("stage_one.epochs=many", "stage_one.epochs: Input should be a valid integer"),
        ("stage_one.space.sigma.low=999", "low (999) is above high (250)"),
        ("stage_two.space.learning_rate.low=0", "a logarithmic range needs low above 0"),
        ("stage_two.space.forget_rate=1", "stage_two.space.forget_rate: every value must lie in [0, 1)"),
        ("baseline.learning_rate=inf", "finite"),
        ("backbone.frozen=true", "small_cnn has no pretrained weights"),
        ("backbone.weights=nowhere.pth", "there is no file"),
        ("preset=fast", "There is no preset 'fast'"),
        ("name=a/b", "name: use up to 64 letters"),
        ("data.cache=s3://bucket/run", "not a URI"),
        ("out=ftp://bucket/run", "start with s3://"),
        ("out=s3://bucket/run?secret_key=x", "must not hold credentials"),
        ("resources={workers_per_trial: 2, gpus_per_worker: 0.5}", "cannot share a GPU"),
        ("resources={workers_per_trial: 2, runner: actor}", "need the runner train"),
        ("data.val=b", "need --train"),
        ("data.train=ftp://a/b", "must be a path, or start with s3://"),
        ("format=5", "reads formats 1 to 4"),
        ("seed", "--set needs dotted.key=value"),
        ("seed=[1", "not valid YAML"),
    ],
)
def test_bad_settings_are_refused_by_name(assignment, message):
    with pytest.raises(InputError) as refusal:
        with_set(assignment)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- a\n- b", "key: value"),
        ("seed: 1\nseed: 2", "seed is set twice"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        (None, "Cannot read the config"),
    ],
)
def test_bad_files_are_refused(file, text, message):
    if text:
        file.write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(file)


def test_a_backbones_name_and_settings_can_come_from_different_places():
    config = with_set("backbone.frozen=true", "backbone=timm/resnet18")
    assert (config.backbone.name, config.backbone.is_pretrained) == ("timm/resnet18", True)
    assert config.baseline.learning_rate == 0.1


def test_fine_tuning_lowers_the_rates_unless_the_user_sets_them():
    fine_tuning = "backbone=resnet18", "backbone.pretrained=true"
    config = with_set(*fine_tuning, "stage_one.space.learning_rate.high=0.01")
    assert config.baseline.learning_rate == 0.01
    assert (config.stage_one.space.learning_rate.low, config.stage_one.space.learning_rate.high) == (
        0.002,
        0.01,
    )


def test_credentials_in_a_uri_are_refused_and_not_repeated():
    with pytest.raises(InputError, match="must not hold credentials") as refusal:
        with_set("preset=smoke", "data.train=s3://key:hunter2@bucket/data")
    assert "hunter2" not in str(refusal.value)
