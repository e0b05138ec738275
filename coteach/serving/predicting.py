"""`coteach predict`: a CSV file of a model's answers."""

import os
import sys
from collections.abc import Iterator, Sequence
from itertools import chain

from coteach.core.errors import InputError
from coteach.core.output import output_file
from coteach.core.spreadsheet import write_csv, write_rows
from coteach.core.terminal import Terminal
from coteach.serving.inputs import open_images, tables_within
from coteach.serving.package import open_package

ROWS_PER_UPDATE = 16


def predict_to_csv(
    model_uri: str,
    paths: Sequence[str],
    output: str | None,
    *,
    tracking_uri: str | None = None,
    top_k: int = 1,
    batch_size: int | None = None,
    device: str | None = None,
    image_column: str | None = None,
    image_root: str | None = None,
    outliers: bool | None = None,
) -> None:
    """Write the CSV to `output`, or else to stdout. All else goes to stderr."""
    file = output_file(output, inputs=chain(paths, tables_within(paths))) if output else None
    images = open_images(paths, image_column, image_root)
    package = open_package(model_uri, tracking_uri)
    if outliers:
        package.require_outlier_scores()
    outliers = package.settings.finds_outliers if outliers is None else outliers

    from coteach.serving.model import Model, columns  # Bad input is refused without waiting for torch.

    model, failures, unlike, first_error = Model(package, device), 0, 0, None
    model.batch_size, top_k = batch_size or model.batch_size, min(top_k, len(model.classes))
    terminal = Terminal(stderr=True)
    # Rows on the screen show the progress themselves, and a bar would garble them.
    bar = terminal if file or not os.isatty(1) else Terminal(quiet=True)

    with bar.progress(f"Predicting on {model.device}", len(images)) as advance:

        def rows() -> Iterator[list[str]]:
            nonlocal failures, unlike, first_error
            for number, answer in enumerate(model.answers(images, top_k), 1):
                failures, first_error = failures + bool(answer.error), first_error or answer.error
                unlike += bool(answer.is_outlier)
                yield list(map(_as_text, answer.cells(top_k, outliers)))
                if not number % ROWS_PER_UPDATE:
                    advance(ROWS_PER_UPDATE)

        if file:
            write_csv(file, columns(top_k, outliers), rows())
        else:
            write_rows(sys.stdout, columns(top_k, outliers), rows())
    if failures == len(images) > 0:
        raise InputError(f"No image could be read, of {failures:,}. The first: {first_error}.")
    if file:
        terminal.say(
            f"Predicted {len(images) - failures:,} of {len(images):,} images, on {model.device}: {file}"
        )
    if failures:
        terminal.warn(f"{failures:,} of the images could not be read. The error column says why.")
    if unlike:
        advice = "The is_outlier column" if outliers else "--outliers adds a column that"
        terminal.warn(
            f"Unlike any class that the model knows: {unlike:,} of the images. {advice} marks them."
        )


def _as_text(cell: str | float | None) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    return f"{cell:.6f}" if isinstance(cell, float) else str(cell or "")
