"""A run's labels: its label table, and those that are spoiled for an experiment or pre-cleaned."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coteach.audit.workspace import Workspace
from coteach.core.files import write_array
from coteach.data.dataset import Dataset
from coteach.data.prepared import write_labels
from coteach.data.votes import numbered_votes
from coteach.quality import synthetic_noise
from coteach.quality.types import UNLABELLED
from coteach.quality.votes import Votes
from orchestrator.pre_cleaning import ExternalPredictions

IMAGES_PER_BATCH = 1024


def settle_labels(
    run: Workspace, external: ExternalPredictions | None = None, dataset: Dataset | None = None
) -> None:
    """Write the files that `run.given_labels` and `run.cleaned_labels` name, unless an earlier driver did."""
    train, state = run.data.split("train"), run.folder.state
    if dataset:
        dataset.labels.save(run.folder.label_table)
        if dataset.review.ids:
            state.notes["corrections"] = dataset.review.note
            _save_review(run, dataset)
        if dataset.votes is not None and not run.config.noise.kind:
            write_array(run.folder.votes, np.stack(votes_of(run, dataset.votes)[0]))
    if run.given_labels and not run.given_labels.exists():
        given_N = _spoil(run)
        state.notes["noise"] = (
            f"Synthetic noise ({run.config.noise.kind}) changed {(given_N != train.labels).mean():.1%} "
            "of the training labels."
        )
        store_labels(run, "noise", given_N)
    if external and run.cleaned_labels and not run.cleaned_labels.exists():
        given_N, of_prepared_N = train.with_labels(run.given_labels).labels, external.predict(run)
        rows_N = run.inspected.rows["train"].clip(max=len(of_prepared_N))  # A few were held out before.
        predicted_N = np.append(of_prepared_N, UNLABELLED)[rows_N]
        cleaned_N = np.where((predicted_N == UNLABELLED) | run.is_reviewed(len(train)), given_N, predicted_N)
        note = f"Pre-Cleaning changed {(cleaned_N != given_N).sum():,} of the {len(train):,} training labels."
        if missing := (predicted_N == UNLABELLED).sum():
            note += f" Images with no prediction keep their given label: {missing:,}."
        state.notes["pre_cleaning"] = note
        store_labels(run, "pre_cleaning", cleaned_N)


def votes_of(run: Workspace, votes: pa.Table) -> tuple[Votes, list[str]]:
    """About train, val and the outliers, with the annotators' names."""
    return numbered_votes(votes, _ids_from_train(run), run.data.manifest.classes)


def _ids_from_train(run: Workspace) -> pa.ChunkedArray:
    """Of train, val and the outliers. A trusted val's are null, as they can be the same as train's."""
    ids = run.data.joined(["val", "outliers"]).index["id"]
    return pc.if_else(run.inspected.is_scored_N[run.inspected.taught_rows], None, ids)


def _save_review(run: Workspace, dataset: Dataset) -> None:
    """The reviewed rows, and the label that each had before. A random one has none, so that it calibrates."""
    review, ids = dataset.review, _ids_from_train(run).to_pylist()
    rows = np.flatnonzero([id in review.ids for id in ids])
    numbers = {name: number for number, name in enumerate(run.data.manifest.classes)}
    labels_N = run.data.joined(["val", "outliers"]).labels
    previous = [
        UNLABELLED
        if ids[row] in review.random
        else numbers.get(review.previous[ids[row]] or "", labels_N[row])
        for row in rows
    ]
    write_labels(run.folder.previous_labels, np.array(previous))
    write_array(run.folder.reviewed_rows, rows)


def store_labels(run: Workspace, note: str, labels_N: NDArray[np.int64]) -> None:
    """Write the spoiled or the pre-cleaned labels, once the state's note of that name is said and saved."""
    run.terminal.say(run.folder.state.notes[note])
    run.folder.save_state()
    write_labels(run.folder.spoiled_labels if note == "noise" else run.folder.pre_cleaned_labels, labels_N)


def _spoil(run: Workspace) -> NDArray[np.int64]:
    noise, train, classes = run.config.noise, run.data.split("train"), run.data.manifest.classes
    random = np.random.default_rng(run.config.seed if noise.seed is None else noise.seed)
    if noise.kind == "class_map":
        return synthetic_noise.mapped(train.labels, noise.numbered_map(classes), noise.rate, random)
    if noise.kind == "instance":
        batches = np.array_split(np.arange(len(train)), 1 + len(train) // IMAGES_PER_BATCH)
        return synthetic_noise.instance_dependent(
            train.labels, len(classes), noise.rate, random, map(train.gather, batches)
        )
    spoil = synthetic_noise.symmetric if noise.kind == "symmetric" else synthetic_noise.redrawn
    return spoil(train.labels, len(classes), noise.rate, random)
