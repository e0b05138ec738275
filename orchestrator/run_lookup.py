"""Which run a command means: a new one, or one to continue. The runs' records decide."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

from coteach.auditing import locations
from coteach.auditing.examining import read_dataset
from coteach.core import migrations
from coteach.core.errors import InputError
from coteach.core.files import FormatError, digest
from coteach.core.mlflow_uris import SQLITE, store_uri
from coteach.core.places import place_of
from coteach.core.storage import Location
from coteach.core.terminal import Terminal
from coteach.data.cache import is_complete
from coteach.data.prepared import PreparedData
from coteach.runs.folder import RECORD_FILE, SUMMARY_FILE
from coteach.runs.record import RunRecord
from orchestrator.config.identity import effort, identity, shaping
from orchestrator.config.schema import Config
from orchestrator.inputs import Inputs, announce_default_encoder, prepare_inputs, with_default_encoder
from orchestrator.pre_cleaning import open_external_predictions
from orchestrator.sweep.extending import searches_to_extend


def find_run(config: Config, terminal: Terminal) -> tuple[Inputs, Location]:
    """The run's inputs and its folder."""
    dataset, stored = read_dataset(config, terminal), list(_stored_runs(config))
    today = with_default_encoder(config, dataset)
    stored.sort(key=lambda found: effort(found[1].settings) != effort(today.by_key()))
    for path, record in stored:
        earlier = _as_it_began(config, today, record, dataset.sides.are_photographs)
        if (
            earlier
            and _is_wanted(path, record, earlier, today)
            and (inputs := _inputs_of(path, record, earlier, terminal))
        ):
            return inputs, path

    announce_default_encoder(config, today, terminal)
    if today.command.wants_teacher and today.teacher.enabled and not today.has_teacher:
        raise InputError(
            f"teacher.enabled=true needs pretrained weights, and {today.backbone.name} has none here. "
            "Name a pretrained --backbone, or leave the setting out."
        )
    inputs = prepare_inputs(today, dataset, terminal, partial(check_services, today))
    wanted = identity(record_of(inputs))
    for path, record in stored:
        if identity(record) == wanted and _is_wanted(path, record, today, today):
            return inputs, path
    path = config.out or _new_folder(
        f"{locations.model_name(config)}-{digest(json.dumps(wanted, sort_keys=True), 10)}"
    )
    if inputs.external and not (path / RECORD_FILE).exists():
        inputs.external.try_out()  # Once the run has begun, its folder would refuse another model.
    return inputs, path


def record_of(inputs: Inputs) -> RunRecord:
    """For a new run."""
    config = inputs.config
    settings = {key: value for key, value in config.by_key().items() if key not in ("out", "tracking_uri")}
    return RunRecord(settings=settings, given=_given_keys(config), inputs=inputs.digests)


def _given_keys(config: Config) -> list[str] | None:
    given = config.command.given_keys
    return None if given is None else sorted(given & {"preset", *shaping(config.by_key())})


def _as_it_began(config: Config, today: Config, record: RunRecord, are_photographs: bool) -> Config | None:
    """The run's config, if this very command began it under other defaults, hardware or readers."""
    stored = shaping(record.settings)
    if record.given is None:
        defaults = migrations.earlier_defaults(record.config_format, today.preset).items()
        kept = {key: value for key, value in defaults if record.settings.get(key) == value}
    elif record.given == _given_keys(today) and (
        "preset" not in record.given or record.settings["preset"] == today.preset
    ):
        kept = stored | {"preset": record.settings["preset"]}
    else:
        return None
    kept = {key: value for key, value in kept.items() if key not in (config.command.given_keys or ())}
    may_lack_encoder = migrations.may_lack_default_encoder(
        record.config_format, record.notes, are_photographs
    )
    without_encoder = config if may_lack_encoder and not config.command.wants_teacher else None
    for base in filter(None, (today, today.command.without_encoder_search, without_encoder)):
        with suppress(InputError):
            is_another = stored != shaping(today.by_key()) or record.has_first_readers
            if is_another and shaping((earlier := base.changed(kept)).by_key()) == stored:
                return earlier
    return None


def _is_wanted(path: Location, record: RunRecord, config: Config, today: Config) -> bool:
    """A finished run in a default folder is extended by more trials. Other changes make a new one."""
    is_as_good = effort(record.settings) == effort(config.by_key()) or bool(
        searches_to_extend(record, config)
    )
    is_as_good &= config.preset == today.preset
    is_as_good &= (config.backbone.name, config.backbone.frozen) == (
        today.backbone.name,
        today.backbone.frozen,
    )
    return bool(config.out) or is_as_good or not (path / SUMMARY_FILE).exists()


def _inputs_of(path: Location, record: RunRecord, config: Config, terminal: Terminal) -> Inputs | None:
    """None if the command's data is not the run's."""
    preprocessing = (
        migrations.first_readers_preprocessing(config.by_key()) if record.has_first_readers else {}
    )
    inputs = prepare_inputs(
        config,
        read_dataset(config, Terminal(quiet=True)),
        terminal,
        partial(check_services, config),
        preprocessing,
    )
    if (
        record.has_first_readers
        and (inputs.digests | {"data.fingerprint": record.inputs["data.fingerprint"]}) == record.inputs
    ):
        inputs = _with_stored_images(path, record, inputs, terminal)
    if inputs.digests != record.inputs:
        return None
    terminal.say(f"This run keeps the settings that it began with, and the backbone {config.backbone.name}.")
    return inputs


def _with_stored_images(path: Location, record: RunRecord, inputs: Inputs, terminal: Terminal) -> Inputs:
    """If today's readers leave out some of the run's images, it goes on with its own entry of the cache."""
    name = "-".join(
        record.inputs[key] for key in ("data.fingerprint", "data.unlabelled") if key in record.inputs
    )
    if (entry := inputs.prepared.folder.with_name(name)) == inputs.prepared.folder:
        return inputs
    if not is_complete(entry):
        terminal.warn(
            f"The run in {path} has other images than these. If the data is the same, an earlier release "
            f"read it in another way. That run then needs its prepared data, {entry}, which is gone. "
            "Its folder stays as it is."
        )
        return inputs
    if not _labelled_ids(inputs.prepared) <= _labelled_ids(stored := PreparedData(entry)):
        return inputs
    terminal.say("An earlier release began this run, so it keeps the images as they were read then.")
    return replace(
        inputs,
        prepared=stored,
        external=open_external_predictions(inputs.config, inputs.dataset, stored, terminal),
    )


def _labelled_ids(data: PreparedData) -> set[tuple[str, str]]:
    images, names = data.everything(), [*data.manifest.classes, ""]
    return set(zip(images.index["id"].to_pylist(), (names[label] for label in images.labels), strict=True))


def _stored_runs(config: Config) -> Iterator[tuple[Location, RunRecord]]:
    """In the command's `--out`, or else in the default folders of its name."""
    if config.out:
        paths = [config.out]
    else:
        runs, start = locations.runs_folder(), f"{locations.model_name(config)}-"
        names = place.children() if (place := place_of(str(runs))).exists() else ()
        paths = [runs / name for name in sorted(names) if name.startswith(start)]
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError, FormatError):  # Reported if it is the one meant.
            yield path, RunRecord.read(path / RECORD_FILE)


def _new_folder(name: str) -> Location:
    """NAME, or NAME-2 and so on where that has finished with other trial counts or another time budget."""
    paths = (locations.runs_folder() / (f"{name}-{number}" if number > 1 else name) for number in count(1))
    return next(
        path for path in paths if not ((path / SUMMARY_FILE).exists() and RunRecord.read(path / RECORD_FILE))
    )


def check_services(config: Config) -> None:
    """Whether MLflow and the cluster answer, since decoding can take an hour."""
    from coteach.serving.mlflow_store import client_settings, connect
    from orchestrator.execution.node_checks import check_cluster

    if not (uri := store_uri(config.tracking_uri)).startswith(SQLITE):
        with client_settings(uri):
            connect(uri, locations.model_name(config), config.experiment)
    check_cluster(config)
