"""Rows that name the same image: they become one image, with the majority's label, and a table of votes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coteach.data.classes import some
from coteach.data.source import Source, plain_id
from coteach.quality.sampling import grouping_by
from coteach.quality.types import UNLABELLED
from coteach.quality.votes import ANONYMOUS, Votes


def merge_votes(
    source: Source, is_trusted: bool, warn: Callable[[str], None]
) -> tuple[Source, pa.Table | None]:
    """With the `id`, `label` and `annotator` of every vote, if an image has two or annotators are named.

    A trusted image whose votes are tied has no label.
    """
    is_table = bool(source.tables)
    keys = pa.array(map(plain_id, source.ids.to_pylist()), pa.string()) if is_table else source.ids
    clusters_N = grouping_by(keys.dictionary_encode().indices.to_numpy())
    is_first_N = clusters_N == np.arange(len(source))
    if is_first_N.all() and source.annotators is None:
        return source, None
    names, people = source.labels.dictionary_encode(), source.annotators or pa.nulls(len(source), pa.string())
    people = people.dictionary_encode()
    labels_N = names.indices.fill_null(UNLABELLED).to_numpy()
    who_N = people.indices.fill_null(ANONYMOUS).to_numpy()
    votes = Votes(clusters_N, labels_N, who_N).take(labels_N != UNLABELLED).distinct()
    majority_N, is_tied_N = votes.majority(len(source))
    if is_trusted and is_tied_N.any():
        warn(
            f"{source.origin} gives these images different labels, so they have none: "
            f"{some(source.ids.filter(is_tied_N).to_pylist())}."
        )
        majority_N[is_tied_N] = UNLABELLED
    merged = replace(
        source, labels=names.dictionary.take(pa.array(majority_N, mask=majority_N == UNLABELLED))
    )
    merged = replace(merged.select(is_first_N), annotators=None)
    if repeats := int((~is_first_N).sum()):
        merged = replace(merged, reading={**source.reading, "rows_that_are_further_votes": f"{repeats:,}"})
    columns = {
        "id": source.ids.take(votes.rows_V),
        "label": names.dictionary.take(votes.labels_V),
        "annotator": people.dictionary.take(
            pa.array(votes.annotators_V, mask=votes.annotators_V == ANONYMOUS)
        ),
    }
    is_plain = source.annotators is None and len(votes.rows_V) == len(merged) - merged.labels.null_count
    return merged, None if is_plain else pa.table(columns)


def numbered_votes(votes: pa.Table, ids: pa.Array, classes: Sequence[str]) -> tuple[Votes, list[str]]:
    """The votes about these images for these classes, and the annotators' names. A null id has none."""
    rows = pc.index_in(votes["id"], ids)
    labels = pc.index_in(votes["label"], pa.array(classes))
    people = votes["annotator"].combine_chunks().dictionary_encode()
    found = Votes(
        *(column.fill_null(-1).to_numpy().astype(np.int64) for column in (rows, labels, people.indices))
    )
    return found.take((found.rows_V >= 0) & (found.labels_V >= 0)), people.dictionary.to_pylist()
