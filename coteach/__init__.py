"""The library, which knows no Ray. This file is its Python API.

`embed` gives images' features, and `audit` finds wrong labels from those. `run` trains and registers a
model, and `load_model` loads one.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coteach.core.errors import InputError, RunError
from coteach.core.installation import why_a_package_is_hidden

if TYPE_CHECKING:
    import pandas as pd

    from coteach.api.auditing import Audit
    from coteach.quality.metrics import Metric
    from coteach.runs.summary import Summary
    from coteach.serving.model import Model

__all__ = ["InputError", "RunError", "audit", "embed", "load_model", "run"]

# MLflow, onnxruntime and the hub's client read these on import. Left alone, they report to their makers.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


def embed(
    images: Any,
    backbone: str | os.PathLike[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    quiet: bool = False,
) -> "pd.DataFrame":
    """A pretrained backbone's features: one row for each image, in order, with the images' ids as the index.

    `images` are what a model's `predict` takes: paths, files' bytes, PIL images or uint8 arrays. The default
    backbone is `facebook/dinov2-small`, which is downloaded once. `settings` are those of `--set`, such as
    `{"data.fit": "pad"}`. Raises `InputError` if an image cannot be read.
    """
    from coteach.api.embedding import embed_images
    from coteach.networks.hub import DEFAULT_ENCODER

    chosen = {"backbone.name": os.fspath(backbone or DEFAULT_ENCODER), **(settings or {})}
    return embed_images(images, chosen, device, quiet)


def audit(
    features: Any,
    labels: Any,
    trusted: Any = None,
    *,
    previous_labels: Any = None,
    votes: Any = None,
    groups: Any = None,
    metric: "Metric" = "accuracy",
    device: str | None = None,
) -> "Audit":
    """Judge each label without having seen it, and train a classifier. It starts neither Ray nor MLflow.

    `features` are [N, D] embeddings, `labels` N labels of any type with None for none, and `trusted` N
    booleans that mark the labels known to be right. Raises `InputError` for bad arrays.

    `features` may also be a dict of several such arrays, or *views*, by name. The labels then choose which to
    use and how to weigh them. The first serves unless others are clearly better.

    If you trust rows because you reviewed them as suspects, give their earlier labels as `previous_labels`,
    with None for all other rows. Otherwise the remaining labels seem cleaner than they are.

    `votes` are several annotators' labels: a table with the columns `row`, `label` and `annotator`, or with
    N rows and a column for each annotator. A row whose label is None, or all if `labels` is, gets
    its majority's.

    `groups` are N names or numbers, such as patients. No row is then judged by a label of its own group.

    With `metric="balanced_accuracy"`, the classifier takes every class to be equally common.

    From 50,000 rows on it uses a GPU, if there is one. `device` may be `cpu` or `cuda` instead.
    """
    from coteach.api.auditing import audit_arrays

    return audit_arrays(features, labels, trusted, previous_labels, votes, groups, metric, device)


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

    The run's driver is a process of its own, so yours stays as it is, and may call this from any thread.
    """
    from coteach.api.driver import Request, run_in_new_process
    from coteach.api.options import CONFIG_KEYS, as_overrides
    from coteach.core.installation import check_system

    check_system()
    if fault := why_a_package_is_hidden():
        raise InputError(fault)
    if unknown := options.keys() - CONFIG_KEYS.keys():
        raise InputError(f"There is no option {min(unknown)!r}. Choose from: {', '.join(CONFIG_KEYS)}.")
    overrides = [*as_overrides(options), *(settings or {}).items()]
    return run_in_new_process(Request(Path(config) if config else None, overrides, quiet))


def load_model(
    uri: str | os.PathLike[str], tracking_uri: str | None = None, device: str | None = None
) -> "Model":
    """From `models:/NAME@champion`, `models:/NAME/VERSION` or a saved model's folder.

    The store is that of `coteach run`, and the device a GPU if there is one. Load only models that you trust.
    """
    from coteach.serving.model import Model
    from coteach.serving.package import open_package

    return Model(open_package(os.fspath(uri), tracking_uri), device)
