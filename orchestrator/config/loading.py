"""Layers a config: defaults, the preset and its adjustments, the user's file, the command line."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import chain
from pathlib import Path
from typing import Any

from coteach.core import migrations
from coteach.core.errors import InputError
from coteach.core.mlflow_uris import is_model_uri
from coteach.core.settings import Tree, as_choices, flatten, merge, nest, unflatten, validated, with_parents
from coteach.core.storage import on_disk
from coteach.core.values import absolute
from coteach.networks.backbones import is_encoder_folder, is_hugging_face
from coteach.networks.hub import DEFAULT_ENCODER, DEFAULT_SECOND_ENCODER
from coteach.runs.stored_run import open_run
from orchestrator.config.schema import Command, Config
from orchestrator.config.yaml_text import MAX_BYTES, parse_yaml
from search_spaces.presets import ADJUSTMENTS, PAPER, PRESETS
from trainables.specs import Training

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
    "warm_start.source",
)


def load_config(
    file: Path | None = None, overrides: Iterable[tuple[str, Any]] = (), default_preset: str | None = None
) -> Config:
    """Build and check a config. Overrides are (dotted key, value), and later ones win.

    With a `default_preset`, the hardware is not looked at, and is taken to be a CPU.
    """
    layers = [_read(file)] if file else []
    layers += [nest(key, value) for key, value in overrides]
    is_saved, layers = bool(file and _sets_every_key(layers[0])), list(map(_expand_shorthand, layers))
    chosen_keys = _keys_of(layers[is_saved:])
    if "warm_start.source" in chosen_keys:
        file, layers = _over_earlier_run(layers)
    layers = _without_stale_revision(layers)
    given = dict(flatten(reduce(merge, layers, {})))
    if file and not layers[0] and given.get("data.train") is None:
        raise InputError(f"{file} holds no settings. To run the demo, leave it out.")
    has_gpu = cache(lambda: not default_preset and _has_gpu(layers))
    resolve = partial(_resolve, file, default_preset, has_gpu)

    is_named = any(given.get(key) for key in ("preset", "backbone.name", "backbone.weights"))
    command = Command(given_keys=_keys_of(layers), chosen_keys=chosen_keys)
    if is_named or migrations.lacks_default_encoder(given.get("format")) or given.get("data.train") is None:
        return resolve(layers).with_command(command)
    second = given.get("views.encoder", DEFAULT_SECOND_ENCODER)
    with_encoder = [*layers, {"backbone": {"name": DEFAULT_ENCODER}, "views": {"encoder": second}}]
    if given.get("backbone.frozen") or given.get("backbone.pretrained"):
        return resolve(with_encoder).with_command(command)
    if given.get("backbone.pretrained") is not False:
        wanted = resolve(with_encoder).with_command(command)
        if wanted.chooses_views and not _sets_own_training(given):
            trained = resolve([*with_encoder, {"backbone": {"frozen": True}}], searches_encoders=True)
            wanted = trained.with_command(replace(command, without_encoder_search=wanted))
        command = replace(command, for_photographs=wanted)
    return resolve(layers).with_command(command)


def _keys_of(layers: list[Tree]) -> frozenset[str]:
    return frozenset(name for key, _ in flatten(reduce(merge, layers, {})) for name in with_parents(key))


def _over_earlier_run(layers: list[Tree]) -> tuple[Path | None, list[Tree]]:
    """With `--from`, that run's config lies under the command's, and its reviews come before any others."""
    if not (source := _of_sections(layers, "warm_start").warm_start.source):
        return None, layers
    folder = open_run(source).folder
    with on_disk(folder.config) as file:
        saved = _expand_shorthand(_read(file))
    reviews = [
        saved.get("data", {}).get("corrections", []),
        [str(folder.decisions)] * folder.decisions.exists(),
    ]
    reviews.append(as_choices(dict(flatten(reduce(merge, layers, {}))).get("data.corrections", [])))
    corrections = nest("data.corrections", list(dict.fromkeys(chain.from_iterable(reviews))))
    return Path(str(folder.config)), [saved, _read(ADJUSTMENTS["warm-start"]), *layers, corrections]


def _sets_own_training(given: Mapping[str, Any]) -> bool:
    """Whether the user has done without the second encoder, or has the trials train the backbone."""
    is_searched = any(key.startswith(("stage_one.space.encoder.", "backbone.frozen")) for key in given)
    return is_searched or given.get("views.encoder", DEFAULT_SECOND_ENCODER) != DEFAULT_SECOND_ENCODER


def _resolve(
    file: Path | None,
    default_preset: str | None,
    has_gpu: Callable[[], bool],
    layers: list[Tree],
    searches_encoders: bool = False,
) -> Config:
    given = dict(flatten(reduce(merge, layers, {})))
    is_demo = given.get("data.train") is None
    preset = (
        given.get("preset") or default_preset or ("demo" if is_demo else "balanced" if has_gpu() else "quick")
    )
    if str(preset) not in PRESETS:
        raise InputError(f"There is no preset {preset!r}. Choose from: {', '.join(PRESETS)}.")
    under, over = preset_layers(PRESETS[preset]), [*layers, {"preset": preset}]
    under.append(unflatten(migrations.earlier_defaults(given.get("format"), preset)))
    is_encoder = is_hugging_face(str(given.get("backbone.name", "")))
    if is_encoder and "backbone.pretrained" not in given:
        is_decided = "backbone.frozen" in given
        under.append({"backbone": {"pretrained": True, "frozen": not (is_decided or has_gpu())}})
    backbone = _of_sections(under + over, "backbone").backbone
    is_a_recipe = preset.startswith(PAPER)  # Its learning rates are the published ones.
    cases = {
        "demo": is_demo,
        "fine-tuning": backbone.is_fine_tuned and not is_a_recipe,
        "encoder": backbone.is_fine_tuned and is_encoder,
        "short-fine-tuning": backbone.is_fine_tuned and is_encoder and not given.get("preset"),
        "frozen": backbone.frozen,
        "encoder-search": searches_encoders,
        "encoder-search-on-gpus": searches_encoders and has_gpu(),
    }
    if file and "format" in layers[0]:
        _refuse_what_has_no_effect(file, layers[0], preset, cases["fine-tuning"])
    adjustments = [_read(ADJUSTMENTS[case]) for case, applies in cases.items() if applies]
    return validated(Config, under + [_yielding_to(given, layer) for layer in adjustments] + over)


def _yielding_to(given: Mapping[str, Any], adjustment: Tree) -> Tree:
    """Without the dimensions of a search that would override what the user has set for the whole run."""
    overridden = {f"stage_one.space.{key}" for key in given}
    return unflatten({key: value for key, value in flatten(adjustment) if key not in overridden})


def preset_layers(file: Path) -> list[Tree]:
    layer = _expand_shorthand(_read(file))
    return [*(preset_layers(file.parent / layer.pop("extends")) if "extends" in layer else []), layer]


def _refuse_what_has_no_effect(file: Path, settings: Tree, preset: str, is_fine_tuning: bool) -> None:
    """A run's config.yaml sets every key, so no other preset or adjustment could change one."""
    if not _sets_every_key(settings):
        return
    saved = _of_sections([settings], "preset", "backbone")
    if preset != saved.preset or (is_fine_tuning and not saved.backbone.is_fine_tuned):
        what = f"the preset {preset}" if preset != saved.preset else "the lower learning rates of fine-tuning"
        raise InputError(
            f"{file} holds every setting of a run, so {what} would have no effect. "
            "Leave the file out, or edit it."
        )


def _sets_every_key(settings: Tree) -> bool:
    lacking = migrations.earlier_defaults(settings.get("format"), "").keys()
    return dict(flatten(settings)).keys() >= {f"training.{key}" for key in Training.model_fields} - lacking


def _of_sections(layers: list[Tree], *sections: str) -> Config:
    """With the defaults in all others."""
    return validated(Config, [{key: layer[key] for key in layer.keys() & sections} for layer in layers])


def _expand_shorthand(layer: Tree) -> Tree:
    return (
        layer | {"backbone": {"name": layer["backbone"]}} if isinstance(layer.get("backbone"), str) else layer
    )


def _without_stale_revision(layers: list[Tree]) -> list[Tree]:
    """A saved config's revision is that of its own backbone, and not of one that the command names."""
    saved, later = dict(flatten(layers[0] if layers else {})), dict(flatten(reduce(merge, layers[1:], {})))
    is_another = later.get("backbone.name", saved.get("backbone.name")) != saved.get("backbone.name")
    if is_another and "backbone.name" in saved and "backbone.revision" not in later:
        return [*layers, nest("backbone.revision", None)]
    return layers


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """Split `--set`'s "dotted.key=value". The value is YAML, so it can be a list or a mapping."""
    key, equals, value = assignment.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"--set needs dotted.key=value, but got {assignment!r}.")
    return key.strip(), parse_yaml(value, f"The value of --set {key}")


def _has_gpu(layers: list[Tree]) -> bool:
    from cluster.session import has_gpu  # Imports Ray, which a config with a preset need not wait for.

    resources = _of_sections(layers, "resources").resources
    # An autoscaler may have no GPU node yet.
    return resources.names_a_gpu or (resources.gpus_per_worker != 0 and has_gpu())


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
            tree = merge(tree, nest(key, _from_folder(value, file.parent)))
    return tree


def _from_folder(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_from_folder(item, folder) for item in value]
    is_path = isinstance(value, str) and value and "://" not in value and not is_model_uri(value)
    return absolute(value, folder) if is_path else value
