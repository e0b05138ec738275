"""What the installed coteach offers to programs, as plain data."""

import inspect
import pkgutil
from importlib import import_module

import typer

PACKAGES = (
    "cluster",
    "coteach",
    "label_quality",
    "orchestrator",
    "search_spaces",
    "stored_data",
    "trainables",
)
# The public API, and what the manual names for extending coteach.
NAMES = (
    *("coteach:run", "coteach:load_model", "coteach:InputError", "coteach:RunError"),
    *(f"orchestrator.models.model:Model.{name}" for name in ("predict", "probabilities")),
    *(f"orchestrator.summary:{name}" for name in ("Summary", "Result", "RegisteredModel")),
    "orchestrator.config.format_1:OFF",
    "orchestrator.ingest.source:Source",
    "orchestrator.pipeline:run_pipeline",
    "orchestrator.sweep.plan:SweepPlan",
    "orchestrator.sweep.tuning:run_sweep",
    "search_spaces.stages:StageOneSpace",
    "trainables.backbones:BUILT_IN",
    "trainables.backbones.libraries:build_backbone",
    "trainables.batches:Batches.set_targets",
    *(f"trainables.members:Member.{name}" for name in ("loss", "probabilities")),
    *(f"trainables.specs:{name}" for name in ("MemberSpec", "TrialSpec")),
    "trainables.steps:Step.__call__",
    "trainables.storage:S3Path",
)


def parameters(name):
    """The name and kind of each, and whether it is required. None for what has no signature."""
    found = pkgutil.resolve_name(name)
    if not callable(found) or (inspect.isclass(found) and issubclass(found, Exception)):
        return None
    return [
        [p.name, p.kind.name, p.default is p.empty and not p.kind.name.startswith("VAR")]
        for p in inspect.signature(found).parameters.values()
    ]


def modules():
    paths = {package: import_module(package).__path__ for package in PACKAGES}
    return [found.name for name, path in paths.items() for found in pkgutil.walk_packages(path, f"{name}.")]


def flags():
    """By command: whether each argument, in order, and each flag is required."""
    from orchestrator.cli import app

    return {
        name: {flag: p.required for p in command.params for flag in (*p.opts, *p.secondary_opts)}
        for name, command in typer.main.get_command(app).commands.items()
    }


def config_keys():
    from orchestrator.config import Config
    from orchestrator.config.loading import flatten

    return list(dict(flatten(Config().model_dump())))


def built_in_tensors():
    """A checkpoint of a built-in backbone opens only while these names and shapes stay."""
    import torch
    from trainables.backbones import BUILT_IN
    from trainables.backbones.libraries import build_backbone

    with torch.device("meta"):
        states = {name: build_backbone(name, 32).state_dict() for name in BUILT_IN}
    return {name: {key: list(value.shape) for key, value in state.items()} for name, state in states.items()}


def everything():
    from orchestrator.options import CONFIG_KEYS
    from search_spaces.presets import PRESETS

    return {
        "signatures": {name: parameters(name) for name in NAMES},
        "options": CONFIG_KEYS,
        "flags": flags(),
        "config_keys": config_keys(),
        "presets": list(PRESETS),
        "modules": modules(),
        "built_in_tensors": built_in_tensors(),
    }
