"""Predictions as a table: an image id and a class in each row."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from coteach.auditing.workspace import Workspace
from coteach.core.errors import InputError
from coteach.core.places import place_of
from coteach.data.classes import respell, some
from coteach.data.prepared import PreparedData
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.layouts import open_split
from coteach.data.source import Source, plain_id
from coteach.quality.types import UNLABELLED
from orchestrator.config.schema import PreCleaning


class ExternalTable:
    def __init__(self, settings: PreCleaning, train: Source, data: PreparedData, warn: Callable[[str], None]):
        options = TableOptions(settings.id_column, settings.label_column, of_predictions=True)
        table = open_split(place_of(str(settings.source)), options)
        table = respell({"train": train, "predicted": table}, warn)["predicted"]
        ids = list(map(plain_id, data.split("train").index["id"].to_pylist()))
        wanted, predicted = set(ids), dict[str, str]()
        for id, name in zip(map(plain_id, table.ids.to_pylist()), table.labels.to_pylist(), strict=True):
            if name is not None and id in wanted and predicted.setdefault(id, name) != name:
                raise InputError(f"{table.origin} predicts both {predicted[id]!r} and {name!r} for {id}.")
        if not predicted:
            raise InputError(
                f"{table.origin} has no prediction for any training image. Its ids are like "
                f"{some(table.ids[:2].to_pylist())}, and the training images' are like {some(ids[:2])}."
            )
        self._labels_N = class_numbers([predicted.get(id) for id in ids], data.manifest.classes, table.origin)
        self.identity = hashlib.sha256(self._labels_N.tobytes()).hexdigest()[:20]

    def try_out(self) -> None:
        """The whole table has been checked already."""

    def predict(self, work: Workspace) -> NDArray[np.int64]:
        return self._labels_N


def class_numbers(names: Sequence[str | None], classes: Sequence[str], origin: str) -> NDArray[np.int64]:
    numbers = {None: UNLABELLED} | {name: number for number, name in enumerate(classes)}
    if unknown := sorted(name for name in set(names) if name is not None and name not in numbers):
        raise InputError(
            f"{origin} predicts classes that the train data does not have: {some(unknown)}. "
            f"The train data has: {some(classes)}."
        )
    return np.array([numbers[name] for name in names], np.int64)
