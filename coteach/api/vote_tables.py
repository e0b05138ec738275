"""Checking the `votes` that a caller hands to `coteach.audit`."""

from typing import Any

import numpy as np
import pandas as pd

from coteach.api.arrays import plain_value
from coteach.core.errors import InputError
from coteach.quality.types import UNLABELLED
from coteach.quality.votes import ANONYMOUS, Votes


def as_long_table(votes: Any, rows: int) -> pd.DataFrame:
    """The columns `row`, `label` and `annotator`, without the cells that hold no label."""
    try:
        table = pd.DataFrame(
            votes, dtype=None if hasattr(votes, "dtype") or hasattr(votes, "dtypes") else object
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"The votes must be a table ({error}).") from None
    if (table.dtypes == "object").any():
        cells = [[plain_value(cell, "votes") for cell in row] for row in table.to_numpy(object)]
        table = pd.DataFrame(cells, columns=table.columns, dtype=object)
    if {"row", "label"} <= set(table.columns):
        table = table.reindex(columns=["row", "label", "annotator"])
        if len(bad := table["row"][~table["row"].isin(range(rows))]):
            raise InputError(f"The votes name the row {bad.iloc[0]}, but the features' are 0 to {rows - 1}.")
    elif len(table) == rows and "label" not in table.columns:
        row_V, column_V = np.nonzero(table.notna().to_numpy())
        labels_V = table.to_numpy()[row_V, column_V]
        table = pd.DataFrame({"row": row_V, "label": labels_V, "annotator": table.columns[column_V]})
    else:
        raise InputError(
            f"The votes need the columns row, label and annotator, or else {rows:,} rows "
            "and a column for each annotator."
        )
    return table[table["label"].notna()].astype({"row": np.int64}).reset_index(drop=True)


def with_majorities(labels: pd.Series, table: pd.DataFrame) -> pd.Series:
    """Where a label is missing."""
    numbers_V, names = pd.factorize(table["label"])
    majority_N = _votes(table, numbers_V).distinct().majority(len(labels))[0]
    if not (is_filled_N := labels.isna().to_numpy() & (majority_N != UNLABELLED)).any():
        return labels
    filled = labels.to_numpy(object, copy=True)
    filled[is_filled_N] = names.to_numpy(object)[majority_N[is_filled_N]]
    return pd.Series(filled, dtype=object) if pd.isna(filled).any() else pd.Series(filled).infer_objects()


def as_votes(table: pd.DataFrame, labels_N: np.ndarray, classes: pd.Series) -> tuple[Votes, list[Any]]:
    """With the annotators. A vote for a class that is no row's label is left out.

    Where a row's label is none of its votes, it counts as one more, by nobody known.
    """
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    votes = _votes(
        table, np.array([numbers.get(label, UNLABELLED) for label in table["label"].tolist()], np.int64)
    )
    if len(table) and (votes.labels_V == UNLABELLED).all():
        raise InputError(f"No vote names a class of the labels. The first is for {table['label'].iloc[0]!r}.")
    rows_V, labels_V, annotators_V = votes.take(votes.labels_V != UNLABELLED).distinct()
    rows = np.setdiff1d(rows_V[labels_N[rows_V] != UNLABELLED], rows_V[labels_V == labels_N[rows_V]])
    votes = Votes(
        np.r_[rows_V, rows],
        np.r_[labels_V, labels_N[rows]],
        np.r_[annotators_V, np.full(len(rows), ANONYMOUS)],
    )
    return votes, pd.factorize(table["annotator"])[1].tolist()


def _votes(table: pd.DataFrame, labels_V: np.ndarray) -> Votes:
    return Votes(table["row"].to_numpy(), labels_V, pd.factorize(table["annotator"])[0])
