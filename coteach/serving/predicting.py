"""`coteach predict`: a model's answers as CSV or Parquet, written as they come."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from coteach.core.errors import InputError
from coteach.core.files import drafted
from coteach.core.output import output_file
from coteach.core.spreadsheet import write_rows
from coteach.core.terminal import Terminal
from coteach.data.readers import suffixes
from coteach.data.source import Source
from coteach.serving.answers import Answer, AnswerTable, Cell
from coteach.serving.inputs import open_images, tables_within
from coteach.serving.package import Package, open_package

ROWS_PER_UPDATE, ROWS_PER_GROUP = 16, 50_000

Predictor = Callable[
    [Package, Source, int, int | None, str | None], AbstractContextManager[tuple[str, Iterator[Answer]]]
]
"""Takes a model, images, `top_k`, a batch size and a device.

Gives where it works, and the answers in order.
"""


@contextmanager
def predicting_here(
    package: Package, images: Source, top_k: int, batch_size: int | None, device: str | None
) -> Iterator[tuple[str, Iterator[Answer]]]:
    from coteach.serving.model import Model  # Bad input is refused without waiting for torch.

    model = Model(package, device)
    model.batch_size = batch_size or model.batch_size
    yield str(model.device), model.answers(images, top_k)


def write_predictions(
    model_uri: str,
    paths: Sequence[str],
    output: str | None,
    *,
    predictor: Predictor = predicting_here,
    tracking_uri: str | None = None,
    top_k: int = 1,
    batch_size: int | None = None,
    device: str | None = None,
    image_column: str | None = None,
    image_root: str | None = None,
    outliers: bool | None = None,
    precision: float | None = None,
) -> None:
    """To `output`, or else as CSV to stdout. All else goes to stderr."""
    file = output_file(output, inputs=chain(paths, tables_within(paths))) if output else None
    images = open_images(paths, image_column, image_root)
    package = open_package(model_uri, tracking_uri)
    table = AnswerTable.of(package.settings, top_k, outliers, precision)
    terminal, counts, first_error = Terminal(stderr=True), Counter[str](), None
    # Rows on the screen show the progress themselves, and a bar would garble them.
    bar = terminal if file or not os.isatty(1) else Terminal(quiet=True)

    with (
        predictor(package, images, table.top_k, batch_size, device) as (where, answers),
        bar.progress(f"Predicting on {where}", len(images)) as advance,
    ):

        def rows() -> Iterator[list[Cell]]:
            nonlocal first_error
            for number, answer in enumerate(answers, 1):
                first_error = first_error or answer.error
                counts.update(
                    failed=bool(answer.error), unlike=bool(answer.is_outlier), left=table.abstains(answer)
                )
                yield table.row(answer)
                if not number % ROWS_PER_UPDATE:
                    advance(ROWS_PER_UPDATE)

        if file is None:
            write_rows(sys.stdout, list(table.columns), (map(_as_text, row) for row in rows()))
        else:
            with drafted(file) as draft:
                is_parquet = suffixes.has_suffix(file.name, suffixes.PARQUET)
                (_write_parquet if is_parquet else _write_csv)(draft, table, rows())

    if counts["failed"] == len(images) > 0:
        raise InputError(f"No image could be read, of {len(images):,}. The first: {first_error}.")
    if file:
        terminal.say(
            f"Predicted {len(images) - counts['failed']:,} of {len(images):,} images, on {where}: {file}"
        )
    if precision and (promise := package.settings.abstention):
        terminal.say(
            f"It abstains on {counts['left']:,} of them. With {promise.level:.0%} confidence, "
            "it is right on at least "
            f"{precision * 100:g}% of the others, "
            f"among images like its {promise.trusted_images:,} trusted ones."
        )
    if counts["failed"]:
        terminal.warn(f"{counts['failed']:,} of the images could not be read. The error column says why.")
    if counts["unlike"]:
        advice = "The is_outlier column" if table.outliers else "--outliers adds a column that"
        terminal.warn(
            f"Unlike any class that the model knows: {counts['unlike']:,} of the images. {advice} marks them."
        )


def _write_csv(file: Path, table: AnswerTable, rows: Iterable[list[Cell]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as text:
        write_rows(text, list(table.columns), (map(_as_text, row) for row in rows))


def _write_parquet(file: Path, table: AnswerTable, rows: Iterator[list[Cell]]) -> None:
    types = {str: pa.string(), float: pa.float32(), bool: pa.bool_()}
    with pq.ParquetWriter(
        file, schema := pa.schema({name: types[x] for name, x in table.columns.items()})
    ) as writer:
        while group := list(islice(rows, ROWS_PER_GROUP)):
            writer.write_table(pa.table(list(map(list, zip(*group, strict=True))), schema=schema))


def _as_text(cell: Cell) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    return f"{cell:.6f}" if isinstance(cell, float) else str(cell or "")
