"""Filling in the image table's labels: reviews, votes, injected noise and pre-cleaning."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from coteach.auditing.workspace import Workspace
from coteach.core.files import read_array
from coteach.core.migrations import PRE_CLEANED_LABELS_FILE
from coteach.data.image_table import ImageTable
from coteach.data.source import is_among
from coteach.data.votes import numbered_votes
from coteach.quality import synthetic_noise
from coteach.quality.types import UNLABELLED, Labels
from coteach.runs.folder import RunFolder

IMAGES_PER_BATCH = 1024


def with_reviews_and_votes(work: Workspace, table: ImageTable) -> ImageTable:
    dataset, review = work.dataset, work.dataset.review
    dataset.history.save(work.folder.label_history)
    if dataset.votes is not None and not work.config.noise.kind:
        # A trusted image may have a training image's id.
        ids = pc.if_else(table.is_scored_N, None, table.ids_N)
        table = table.with_votes(*numbered_votes(dataset.votes, ids, table.classes))
    if not review.fingerprint:
        return table
    work.folder.record.notes["corrections"] = review.note
    is_reviewed_N = is_among(table.ids_N, review.ids) & ~table.is_scored_N
    previous_N = np.full(len(table), UNLABELLED)
    numbers = {name: number for number, name in enumerate(table.classes)}
    for row in np.flatnonzero(is_reviewed_N & ~is_among(table.ids_N, review.random)).tolist():
        previous_N[row] = numbers.get(review.previous[table.ids_N[row].as_py()], table.labels_N[row])
    ruled_out_N = np.full(len(table), UNLABELLED)
    for row in np.flatnonzero(
        is_among(table.ids_N, frozenset(review.ruled_out)) & ~table.is_scored_N
    ).tolist():
        ruled_out_N[row] = numbers.get(review.ruled_out[table.ids_N[row].as_py()], UNLABELLED)
    return replace(table, is_reviewed_N=is_reviewed_N, previous_labels_N=previous_N, ruled_out_N=ruled_out_N)


def with_injected_noise(work: Workspace, table: ImageTable) -> ImageTable:
    """In train, if `noise` asks for any. The same seed changes the same labels."""
    noise, train, classes = work.config.noise, table.of("train"), len(table.classes)
    random = np.random.default_rng(work.config.seed if noise.seed is None else noise.seed)
    match noise.kind:
        case None:
            return table
        case "class_map":
            noisy_N = synthetic_noise.mapped(
                train.labels_N, noise.numbered_map(table.classes), noise.rate, random
            )
        case "instance":
            batches = np.array_split(np.arange(len(train)), 1 + len(train) // IMAGES_PER_BATCH)
            pixels = map(work.pixels(train).gather, batches)
            noisy_N = synthetic_noise.instance_dependent(train.labels_N, classes, noise.rate, random, pixels)
        case kind:
            inject = synthetic_noise.symmetric if kind == "symmetric" else synthetic_noise.redrawn
            noisy_N = inject(train.labels_N, classes, noise.rate, random)
    share = (noisy_N != train.labels_N).mean()
    note = f"Synthetic noise ({noise.kind}) changed {share:.1%} of the training labels."
    work.terminal.say(work.folder.record.notes.setdefault("noise", note))
    labels_N = _in_train(table, noisy_N)
    return replace(table, labels_N=labels_N, training_labels_N=labels_N)


def with_stored_pre_cleaning(folder: RunFolder, table: ImageTable) -> ImageTable:
    """With the training labels of an earlier command, if it came so far."""
    if folder.image_table.exists() and (stored := ImageTable.read(folder.image_table)).is_pre_cleaned:
        return _pre_cleaned(table, stored.of("train").training_labels_N)
    file = folder.targets / PRE_CLEANED_LABELS_FILE
    return _pre_cleaned(table, read_array(file)) if file.exists() else table


def pre_clean(work: Workspace, cleaned_N: Labels, note: str) -> None:
    """Give train these labels for stages one and two."""
    work.folder.record.notes["pre_cleaning"] = note
    work.terminal.say(note)
    work.store_table(_pre_cleaned(work.table, cleaned_N))


def _pre_cleaned(table: ImageTable, cleaned_N: Labels) -> ImageTable:
    return replace(table, training_labels_N=_in_train(table, cleaned_N), is_pre_cleaned=True)


def _in_train(table: ImageTable, of_train_N: Labels) -> Labels:
    labels_N = table.labels_N.copy()
    labels_N[table.rows_of("train")] = of_train_N
    return labels_N
