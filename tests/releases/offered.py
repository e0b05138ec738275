"""What the installed coteach offers to programs, as plain data."""

import inspect
import pkgutil

import typer

# The Python calls that the manual shows, by the names that it shows.
NAMES = [f"coteach:{name}" for name in ("audit", "embed", "run", "load_model", "InputError", "RunError")]


def parameters(name):
    """The name and kind of each, and whether it is required. None for what has no signature."""
    found = pkgutil.resolve_name(name)
    if not callable(found) or (inspect.isclass(found) and issubclass(found, Exception)):
        return None
    return [
        [p.name, p.kind.name, p.default is p.empty and not p.kind.name.startswith("VAR")]
        for p in inspect.signature(found).parameters.values()
    ]


def flags():
    """By command: whether each argument, in order, and each flag is required."""
    from orchestrator.cli import app

    return {
        name: {flag: p.required for p in command.params for flag in (*p.opts, *p.secondary_opts)}
        for name, command in typer.main.get_command(app).commands.items()
    }


def config_keys():
    from coteach.core.settings import flatten
    from orchestrator.config.schema import Config

    return list(dict(flatten(Config().model_dump())))


def built_in_tensors():
    """A checkpoint of a built-in backbone opens only while these names and shapes stay."""
    import torch

    from coteach.networks.backbones import BUILT_IN
    from coteach.networks.backbones.libraries import build_backbone

    with torch.device("meta"):
        states = {name: build_backbone(name, 32).state_dict() for name in BUILT_IN}
    return {name: {key: list(value.shape) for key, value in state.items()} for name, state in states.items()}


def everything():
    from coteach.api.options import CONFIG_KEYS
    from search_spaces.presets import PRESETS

    return {
        "signatures": {name: parameters(name) for name in NAMES},
        "options": CONFIG_KEYS,
        "flags": flags(),
        "config_keys": config_keys(),
        "presets": list(PRESETS),
        "built_in_tensors": built_in_tensors(),
    }
