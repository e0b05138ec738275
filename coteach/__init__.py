"""The Python API: `run` trains and registers a model, and `load_model` gives one to predict with."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.errors import InputError, RunError

if TYPE_CHECKING:
    from orchestrator.models.model import Model
    from orchestrator.summary import Summary

__all__ = ["InputError", "RunError", "load_model", "run"]


def run(
    config: str | os.PathLike[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
    **options: Any,
) -> "Summary":
    """`coteach run`. Returns what `summary.json` holds.

    `options` are the command's, such as `train="noisy/"` or `time_budget="30m"`. `settings` are those of
    `--set`, by dotted key. Raises `InputError` for bad data or settings, and `RunError` if the run fails.
    """
    from orchestrator.budget import Budget
    from orchestrator.config.loading import load_config
    from orchestrator.options import CONFIG_KEYS, as_overrides

    if unknown := options.keys() - CONFIG_KEYS.keys():
        raise InputError(f"There is no option {min(unknown)!r}. Choose from: {', '.join(CONFIG_KEYS)}.")
    resolved = load_config(
        Path(config) if config else None, [*as_overrides(options), *(settings or {}).items()]
    )
    budget = Budget(resolved.time_budget)

    from orchestrator.pipeline import run_pipeline
    from orchestrator.terminal import Terminal

    return run_pipeline(resolved, Terminal(quiet), budget)


def load_model(
    uri: str | os.PathLike[str], tracking_uri: str | None = None, device: str | None = None
) -> "Model":
    """From `models:/NAME@champion`, `models:/NAME/VERSION` or a saved model's folder.

    The store is that of `coteach run`, and the device a GPU if there is one. Load only models that you trust.
    """
    from orchestrator.models.model import Model
    from orchestrator.models.package import open_package

    return Model(open_package(os.fspath(uri), tracking_uri), device)
