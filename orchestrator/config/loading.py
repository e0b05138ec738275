"""Layers a config: defaults, the preset and its adjustments, the user's file, the command line."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from coteach.core.errors import InputError
from coteach.core.values import absolute
from coteach.networks.backbones import is_encoder_folder, is_hugging_face
from orchestrator.config import format_1, format_2
from orchestrator.config.schema import Config, is_model_uri
from orchestrator.config.yaml_text import MAX_BYTES, MAX_LEVELS, parse_yaml
from search_spaces.presets import ADJUSTMENTS, PAPER, PRESETS
from search_spaces.ranges import BRANCH_TAGS

Tree = dict[str, Any]

DEFAULT_ENCODER = "facebook/dinov2-small"
MAX_PROBLEMS_SHOWN = 20
EARLIER_DEFAULTS = {"2": format_2.defaults, "1": format_1.defaults}
"""By config format, the latest first."""

PATH_KEYS = (
    "out",
    "data.train",
    "data.val",
    "data.test",
    "data.image_root",
    "data.corrections",
    "data.cache",
    "backbone.weights",
    "pre_cleaning.source",
)


def load_config(
    file: Path | None = None, overrides: Iterable[tuple[str, Any]] = (), default_preset: str | None = None
) -> Config:
    """Build and check a config. Overrides are (dotted key, value), and later ones win.

    With a `default_preset`, the hardware is not looked at, and is taken to be a CPU.
    """
    layers = [_read(file)] if file else []
    layers += [_nest(key, value) for key, value in overrides]
    layers = _without_stale_revision(list(map(_expand_shorthand, layers)))
    given = dict(flatten(reduce(_merge, layers, {})))
    if file and not layers[0] and given.get("data.train") is None:
        raise InputError(f"{file} holds no settings. To run the demo, leave it out.")
    has_gpu = cache(lambda: not default_preset and _has_gpu(layers))
    resolve = partial(_resolve, file, default_preset, has_gpu)

    is_named = any(given.get(key) for key in ("preset", "backbone.name", "backbone.weights"))
    is_earlier = str(given.get("format")) in EARLIER_DEFAULTS
    is_saved = bool(file and _sets_every_key(layers[0]))
    named_keys = frozenset(dict(flatten(reduce(_merge, layers[is_saved:], {})))) | (given.keys() & {"format"})
    if is_named or is_earlier or given.get("data.train") is None:
        return resolve(layers).with_command(None, named_keys)
    with_encoder = [*layers, _nest("backbone.name", DEFAULT_ENCODER)]
    if given.get("backbone.frozen") or given.get("backbone.pretrained"):
        return resolve(with_encoder).with_command(None, named_keys)
    is_refused = given.get("backbone.pretrained") is False
    return resolve(layers).with_command(None if is_refused else resolve(with_encoder), named_keys)


def _resolve(
    file: Path | None, default_preset: str | None, has_gpu: Callable[[], bool], layers: list[Tree]
) -> Config:
    given = dict(flatten(reduce(_merge, layers, {})))
    is_demo = given.get("data.train") is None
    preset = (
        given.get("preset") or default_preset or ("demo" if is_demo else "balanced" if has_gpu() else "quick")
    )
    if str(preset) not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    under, over = _preset_layers(PRESETS[preset]), [*layers, {"preset": preset}]
    if earlier_defaults := EARLIER_DEFAULTS.get(str(given.get("format"))):
        under += [_nest(key, value) for key, value in earlier_defaults(preset).items()]
    is_encoder = is_hugging_face(str(given.get("backbone.name", "")))
    if is_encoder and "backbone.pretrained" not in given:
        is_decided = "backbone.frozen" in given
        under.append({"backbone": {"pretrained": True, "frozen": not (is_decided or has_gpu())}})
    backbone = _validate(
        [{key: layer[key] for key in layer.keys() & {"backbone"}} for layer in under + over]
    ).backbone
    is_a_recipe = preset.startswith(PAPER)  # Its learning rates are the published ones.
    cases = {
        "demo": is_demo,
        "fine-tuning": backbone.is_fine_tuned and not is_a_recipe,
        "encoder": backbone.is_fine_tuned and is_encoder,
        "short-fine-tuning": backbone.is_fine_tuned and is_encoder and not given.get("preset"),
        "frozen": backbone.frozen,
    }
    if file and "format" in layers[0]:
        _refuse_what_has_no_effect(file, layers[0], preset, cases["fine-tuning"])
    return _validate(under + [_read(ADJUSTMENTS[case]) for case, applies in cases.items() if applies] + over)


def preset_defaults(preset: str) -> dict[str, Any]:
    """By dotted key, and without adjustments."""
    layers = _preset_layers(PRESETS[preset]) if preset in PRESETS else []
    return dict(flatten(_validate(layers).model_dump()))


def _preset_layers(file: Path) -> list[Tree]:
    layer = _expand_shorthand(_read(file))
    return [*(_preset_layers(file.parent / layer.pop("extends")) if "extends" in layer else []), layer]


def changed(config: Config, values: Mapping[str, Any]) -> Config:
    """With these values, by dotted key."""
    layers = [config.model_dump(exclude={"out"}), *(_nest(key, value) for key, value in values.items())]
    for_photographs = config.for_photographs and changed(config.for_photographs, values)
    changed_config = _validate(layers).model_copy(update={"out": config.out})
    return changed_config.with_command(for_photographs, config.named_keys)


def _refuse_what_has_no_effect(file: Path, settings: Tree, preset: str, is_fine_tuning: bool) -> None:
    """A run's config.yaml sets every key, so no other preset or adjustment could change one."""
    if not _sets_every_key(settings):
        return
    saved = _validate([{key: settings[key] for key in settings.keys() & {"preset", "backbone"}}])
    if preset != saved.preset or (is_fine_tuning and not saved.backbone.is_fine_tuned):
        what = f"the preset {preset}" if preset != saved.preset else "the lower learning rates of fine-tuning"
        raise InputError(
            f"{file} holds every setting of a run, so {what} would have no effect. "
            "Leave the file out, or edit it."
        )


def _sets_every_key(settings: Tree) -> bool:
    of_training = dict(flatten(Config().training.model_dump(), "training.")).keys() - format_2.OFF.keys()
    return dict(flatten(settings)).keys() >= of_training


def _expand_shorthand(layer: Tree) -> Tree:
    return (
        layer | {"backbone": {"name": layer["backbone"]}} if isinstance(layer.get("backbone"), str) else layer
    )


def _without_stale_revision(layers: list[Tree]) -> list[Tree]:
    """A saved config's revision is that of its own backbone, and not of one that the command names."""
    saved, later = dict(flatten(layers[0] if layers else {})), dict(flatten(reduce(_merge, layers[1:], {})))
    is_another = later.get("backbone.name", saved.get("backbone.name")) != saved.get("backbone.name")
    if is_another and "backbone.name" in saved and "backbone.revision" not in later:
        return [*layers, _nest("backbone.revision", None)]
    return layers


def _validate(layers: list[Tree]) -> Config:
    defaults = Config().model_dump()
    try:
        return Config.model_validate(reduce(_merge, layers, defaults))
    except ValidationError as error:
        problems = [_explain(problem, defaults) for problem in error.errors()[:MAX_PROBLEMS_SHOWN]]
        if more := error.error_count() - len(problems):
            problems.append(f"and {more:,} more")
        raise InputError("\n  ".join(["The config is not valid:", *problems])) from None


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """Split `--set`'s "dotted.key=value". The value is YAML, so it can be a list or a mapping."""
    key, equals, value = assignment.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"--set needs dotted.key=value, but got {assignment!r}.")
    return key.strip(), parse_yaml(value, f"The value of --set {key}")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf of a nested mapping, under its dotted key."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def unflatten(values: Mapping[str, Any]) -> Tree:
    return reduce(_merge, (_nest(key, value) for key, value in values.items()), {})


def _has_gpu(layers: list[Tree]) -> bool:
    from cluster.session import has_gpu  # Imports Ray, which a config with a preset need not wait for.

    # An autoscaler may have no GPU node yet.
    resources = _validate(
        [{key: layer[key] for key in layer.keys() & {"resources"}} for layer in layers]
    ).resources
    return resources.names_a_gpu or has_gpu()


def _read(file: Path) -> Tree:
    """A YAML file, with its relative paths taken from the file's own folder."""
    try:
        with file.open("rb") as stream:
            tree = parse_yaml(stream.read(MAX_BYTES + 1), str(file)) or {}
    except OSError as error:
        raise InputError(f"Cannot read the config {file}: {error.strerror}.") from None
    if not isinstance(tree, dict):
        raise InputError(f"{file} must hold settings as `key: value` lines.")
    for key, value in list(flatten(tree)):
        if key in PATH_KEYS or (
            key in ("backbone", "backbone.name") and is_encoder_folder(file.parent / str(value))
        ):
            tree = _merge(tree, _nest(key, _from_folder(value, file.parent)))
    return tree


def _from_folder(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_from_folder(item, folder) for item in value]
    is_path = isinstance(value, str) and value and "://" not in value and not is_model_uri(value)
    return absolute(value, folder) if is_path else value


def _nest(dotted_key: str, value: Any) -> Tree:
    if dotted_key.count(".") >= MAX_LEVELS:
        raise InputError(f"The key {dotted_key} is nested deeper than the limit of {MAX_LEVELS} levels.")
    key, _, rest = dotted_key.partition(".")
    return {key: _nest(rest, value) if rest else value}


def _merge(under: Tree, over: Tree) -> Tree:
    merged = dict(under)
    for key, value in over.items():
        both_are_trees = isinstance(value, dict) and isinstance(under.get(key), dict)
        merged[key] = _merge(under[key], value) if both_are_trees else value
    return merged


def _explain(problem: Mapping[str, Any], defaults: Tree) -> str:
    parts = [str(part) for part in problem["loc"] if part not in BRANCH_TAGS]
    key = ".".join(parts)
    if problem["type"] == "extra_forbidden":
        known = {name for leaf, _ in flatten(defaults) for name in _with_parents(leaf)}
        guesses = [name for name in sorted(known) if name.split(".")[-1] == parts[-1]]
        guesses = guesses or difflib.get_close_matches(key[:200], known, n=1)
        return f"{key}: unknown key" + (f" (did you mean {' or '.join(guesses)}?)" if guesses else "")
    message = problem["msg"].removeprefix("Value error, ")
    is_shown = not isinstance(problem["input"], dict) and "://" not in str(problem["input"])  # No passwords.
    return f"{key}: {message}" + (f" (got {problem['input']})" if is_shown else "")


def _with_parents(dotted_key: str) -> list[str]:
    parts = dotted_key.split(".")
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
