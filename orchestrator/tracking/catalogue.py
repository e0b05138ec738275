"""`coteach models` and `coteach promote`: the versions in a store, and their aliases."""

import base64
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException
from pydantic import BaseModel
from rich import box
from rich.table import Table

from coteach.auditing.settings import MODEL_NAME
from coteach.core.errors import InputError, root_cause
from coteach.core.terminal import Terminal
from coteach.data.classes import some
from coteach.serving.mlflow_store import all_pages, existing_store
from coteach.serving.packaging import example_image
from orchestrator.tracking import registry
from orchestrator.tracking.alias_lock import alias_lock
from orchestrator.tracking.archives import answer_of, archive_of
from orchestrator.tracking.champion_history import CHAMPION, LONGEST_REASON, Change, crown, history_of


class Version(BaseModel):
    name: str
    version: int
    aliases: list[str]
    created: datetime
    metric: str
    val_score: float
    """Cross-fitted."""
    test_score: float | None
    trusted_val: bool
    reproduced: bool | None
    """None for a version that was registered without that check."""
    data_fingerprint: str
    run_id: str | None
    out: str | None
    """The run's folder. None, like the test score, once its MLflow run is gone."""
    encoders: str | None
    parent: str | None
    """The model that it was distilled from. Only such a version has a size and a latency."""
    onnx_bytes: int | None
    latency_ms: float | None
    champion_history: list[Change]
    """Each time that it became champion."""


def list_versions(uri: str, name: str | None = None) -> tuple[list[Version], dict[str, list[Change]]]:
    """The versions that coteach registered, the newest first, and each model's changes of champion."""
    with existing_store(uri) as client:
        models = [_find(client, name)] if name else list(map(client.get_registered_model, _our_names(client)))
        versions = [
            _describe(client, model, version) for model in models for version in _versions(client, model)
        ]
        return versions, {model.name: history_of(model) for model in models}


def show_versions(
    versions: Sequence[Version], histories: Mapping[str, Sequence[Change]], terminal: Terminal
) -> None:
    if not versions:
        terminal.say("No model is registered here yet.")
    for name in dict.fromkeys(version.name for version in versions):
        table = Table(
            "Version", "Aliases", "Validation", "Test", "Created", box=box.SIMPLE_HEAD, pad_edge=False
        )
        own = [version for version in versions if version.name == name]
        for v in own:
            remarks = [v.metric.replace("_", " ")] * (v.metric != "accuracy") + ["noisy labels"] * (
                not v.trusted_val
            )
            table.add_row(
                str(v.version),
                "\n".join([*v.aliases, *["(not reproduced)"] * (v.reproduced is False)]),
                "\n".join([f"{v.val_score:.1%}", *remarks]),
                "-" if v.test_score is None else f"{v.test_score:.1%}",
                f"{v.created.astimezone():%Y-%m-%d %H:%M}",
            )
        terminal.say(name, style="bold")
        terminal.show(table)
        for v in own:
            terminal.say(f" {v.version}: data {v.data_fingerprint}, MLflow run {v.run_id}")
            small = (
                v.parent
                and f"distilled from {v.parent}: {(v.onnx_bytes or 0) / 1e6:.1f} MB, "
                f"{v.latency_ms} ms an image"
            )
            for line in filter(None, (v.out, v.encoders, small)):
                terminal.say(f" {' ' * len(str(v.version))}  {line}")
        _show_history(
            histories[name], next((v.version for v in own if CHAMPION in v.aliases), None), terminal
        )
        terminal.say()


def _show_history(changes: Sequence[Change], champion: int | None, terminal: Terminal) -> None:
    if changes:
        terminal.say("\n Champions:")
    for x in changes:
        terminal.say(
            f"  {x.at.astimezone():%Y-%m-%d %H:%M}  version {x.version}, by {x.by}. {x.reason}".rstrip()
        )
    if changes and champion != changes[-1].version:
        terminal.say("  The alias has been changed since, by something other than coteach.")


def promote(uri: str, name: str, version: str, alias: str = CHAMPION, reason: str = "") -> str:
    """Point the alias at a version, given by its number or by another alias. Returns what happened."""
    if reason and alias != CHAMPION:
        raise InputError(f"--reason goes into the history of {CHAMPION}, and other aliases have none.")
    if len(reason) > LONGEST_REASON:
        raise InputError(f"--reason may have {LONGEST_REASON} characters, and has {len(reason):,}.")
    with existing_store(uri) as client:
        model = _find(client, name)
        versions = {str(found.version): found for found in _versions(client, model)}
        number = str(model.aliases.get(version.removeprefix("@"), version.removeprefix("v")))
        if number not in versions:
            raise InputError(f"{name} has no version {version}. It has {some([*versions, *model.aliases])}.")
        before = model.aliases.get(alias)
        if str(before) == number:
            return f"{name}@{alias} is version {number} already."
        if alias == CHAMPION:
            _check_fit_for_champion(versions[number], uri)
            with alias_lock(client, name, int(number)):
                crown(client, name, int(number), reason)
        else:
            client.set_registered_model_alias(name, alias, number)
    moved = f"{name}@{alias} is now version {number}."
    if before is None:
        return moved
    if (
        versions.get(str(before), versions[number]).tags[registry.CLASSES]
        != versions[number].tags[registry.CLASSES]
    ):
        moved += " Its classes differ from those of the version before."
    return f"{moved} To roll back, promote version {before}."


def _check_fit_for_champion(version: ModelVersion, uri: str) -> None:
    refusal = f"Version {version.version} cannot be champion"
    if registry.is_reproduced(version) is False:
        raise InputError(f"{refusal}: it has not reproduced its validation predictions.")
    try:
        answer_of(archive_of(version, uri), [base64.b64decode(example_image())])
    except Exception as error:  # A model from another machine or release can fail in any way.
        raise InputError(f"{refusal}: it does not load and predict here ({root_cause(error)}).") from None


def _our_names(client: MlflowClient) -> list[str]:
    """Only names that we could have given. Those hold no quote, so they are safe in a query."""
    return [x.name for x in all_pages(client.search_registered_models) if re.fullmatch(MODEL_NAME, x.name)]


def _find(client: MlflowClient, name: str) -> RegisteredModel:
    if name not in (names := _our_names(client)):
        raise InputError(f"No model is named {name!r}. The store has: {some(names) or 'none'}.")
    return client.get_registered_model(name)


def _versions(client: MlflowClient, model: RegisteredModel) -> list[ModelVersion]:
    """Each is fetched by itself, since Unity Catalog's searches give no tags."""
    found = all_pages(partial(client.search_model_versions, f"name = '{model.name}'"))
    ready = (client.get_model_version(model.name, v.version) for v in found if v.status == "READY")
    return sorted((v for v in ready if registry.SCORE in v.tags), key=lambda v: -int(v.version))


def _describe(client: MlflowClient, model: RegisteredModel, version: ModelVersion) -> Version:
    metric = version.tags.get(registry.METRIC, "accuracy")
    try:
        run = client.get_run(str(version.run_id)).data
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        run = None
    return Version(
        name=model.name,
        version=int(version.version),
        aliases=sorted(
            alias for alias, number in model.aliases.items() if int(number) == int(version.version)
        ),
        created=datetime.fromtimestamp(version.creation_timestamp // 1000, UTC),
        metric=metric,
        val_score=float(version.tags[registry.SCORE]),
        test_score=run.metrics.get(f"final.test_{metric}") if run else None,
        trusted_val=version.tags[registry.TRUSTED_VAL] == "True",
        reproduced=registry.is_reproduced(version),
        data_fingerprint=version.tags[registry.DATA],
        run_id=version.run_id,
        out=run.tags.get("out") if run else None,
        encoders=version.tags.get(registry.ENCODERS),
        parent=version.tags.get(registry.PARENT_MODEL),
        onnx_bytes=version.tags.get(registry.ONNX_BYTES),
        latency_ms=version.tags.get(registry.LATENCY),
        champion_history=[x for x in history_of(model) if x.version == int(version.version)],
    )
