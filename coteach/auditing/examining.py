"""The first steps, which an audit, a review and a run share: from the user's files to the image table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import yaml

from coteach.auditing import locations
from coteach.auditing.encoders import encoders_for
from coteach.auditing.features import compute_features
from coteach.auditing.inspection import inspect_images
from coteach.auditing.labels import with_injected_noise, with_reviews_and_votes, with_stored_pre_cleaning
from coteach.auditing.settings import AuditSettings
from coteach.auditing.views import choose_teachers_views
from coteach.auditing.workspace import Workspace
from coteach.core.files import write_atomically
from coteach.core.terminal import Terminal
from coteach.data.dataset import Dataset, open_dataset
from coteach.data.findings import FINDINGS_FILE, Findings, write_skipped
from coteach.data.parallel import ClusterPool
from coteach.data.prepare import prepare
from coteach.data.prepared import PreparedData
from coteach.networks.choosing import ChosenEncoder
from coteach.runs.folder import AuditFolder, RunFolder


def read_dataset(config: AuditSettings, terminal: Terminal) -> Dataset:
    dataset = open_dataset(config.data, terminal, config.uses_unlabelled)
    return replace(dataset, keeps_held_out_copies=config.inspection.copies and not dataset.trusted_val)


def examine(work: Workspace) -> None:
    """Compute the features, inspect the images, store the image table, and choose the teacher's views."""
    compute_features(work)
    table = inspect_images(work, with_reviews_and_votes(work, work.table))
    work.store_table(with_stored_pre_cleaning(work.folder, with_injected_noise(work, table)))
    choose_teachers_views(work)


def write_inputs(
    folder: RunFolder,
    settings: dict[str, Any],
    encoders: Sequence[ChosenEncoder],
    data: PreparedData,
    terminal: Terminal,
) -> None:
    """The config for the user, the images that were skipped, and the weights from which workers start."""
    settings["backbone"]["revision"] = encoders[0].revision
    write_atomically(folder.config, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).encode())
    write_skipped(folder.skipped, Findings.read(data.folder / FINDINGS_FILE).skipped)
    for encoder in encoders:
        if encoder.weights or not isinstance(folder, AuditFolder):
            terminal.say(encoder.describe())
        file = folder.weights(encoder.id)
        if encoder.weights and not (file.exists() and file.read_bytes() == encoder.weights):
            write_atomically(file, encoder.weights)


@contextmanager
def audit_workspace(
    config: AuditSettings,
    dataset: Dataset,
    folder: AuditFolder,
    terminal: Terminal,
    cluster: ClusterPool | None = None,
) -> Iterator[Workspace]:
    """With the images prepared, and with this machine to do the work. Other output goes to the log."""
    cache = locations.cache_folder(config)
    encoder, *_ = encoders = encoders_for(config, dataset.sides, cache, terminal.say)
    data = prepare(
        dataset,
        encoder.sizes.stored,
        config.data,
        cache,
        terminal,
        framing=encoder.framing,
        is_for_training=False,
        cluster=cluster,
    )
    folder.begin_afresh(config.data.corrections)
    write_inputs(
        folder, config.model_dump(mode="json", exclude={"out", "tracking_uri"}), encoders, data, terminal
    )
    bulk = config.local_executor
    try:
        with folder.log_on_disk() as log, terminal.other_output_to(log):
            yield Workspace(config, dataset, data, encoders, folder, terminal, bulk.on_cpus(), bulk)
    finally:
        for encoder in encoders:
            folder.weights(encoder.id).unlink(missing_ok=True)
