"""`coteach check`: read and decode every image as a run would, and report. It caches nothing."""

from functools import partial
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from coteach.auditing import locations
from coteach.auditing.encoders import encoders_for
from coteach.auditing.examining import read_dataset
from coteach.auditing.mirroring import MIRRORING_HARMS, MIRRORS, trains_on_mirror_images
from coteach.core.errors import InputError
from coteach.core.files import write_atomically
from coteach.core.output import output_file
from coteach.core.terminal import Terminal
from coteach.data.dataset import Dataset
from coteach.data.decoding import Framing
from coteach.data.findings import Findings
from coteach.data.parallel import start_decoding_pool
from coteach.data.pixels import read_without_storing
from coteach.data.prepare import estimate_room
from coteach.data.scan import Scan
from coteach.data.sizes import Sizes
from coteach.networks.backbones import Preprocessing
from coteach.networks.choosing import frame
from coteach.quality.copies import SKETCH_SIDE
from coteach.quality.mirroring import IMAGES_TO_TELL_BY, mirroring_harms
from coteach.report.contact_sheet import contact_sheet, seen_by_the_network
from orchestrator.config.schema import Config
from orchestrator.config.trials import searched_encoders
from orchestrator.inputs import announce_default_encoder, with_default_encoder

MAX_ROWS = 50
DEFAULT_ENCODERS_SIDE = 224


def check_data(config: Config, terminal: Terminal, sheet: str | None = None) -> dict[str, Any]:
    """Returns what `--json` prints. `sheet` names a file for the contact sheet."""
    file = output_file(sheet, config.data.paths, "--contact-sheet", ".html") if sheet else None
    given, dataset = config, read_dataset(config, terminal)
    announce_default_encoder(given, config := with_default_encoder(given, dataset), terminal)
    if config is not given:  # A check fetches nothing unasked.
        side = config.data.image_size or DEFAULT_ENCODERS_SIDE
        sizes, framing = frame(config.data, dataset.sides, side, Preprocessing(), not config.chooses_views)
    else:
        encoder, *_ = encoders_for(config, dataset.sides, None, terminal.say, searched_encoders(config))
        sizes, framing = encoder.sizes, encoder.framing
    terminal.say(f"Each picture becomes a square of {sizes.input} pixels, by data.fit={framing.fit}.")
    if file:  # First, as it may show why the scan refuses the data.
        write_atomically(file, contact_sheet(dataset, sizes, framing).encode())
        terminal.say(f"Wrote the contact sheet: {file}")
    with start_decoding_pool(dataset.images, dataset.sides.typical) as helpers:
        scan = Scan(dataset, config.data.max_skipped_share, terminal)
        findings = scan.run(partial(read_without_storing, dataset, helpers, framing))
    about_mirroring = _check_mirroring(dataset, framing, terminal) if trains_on_mirror_images(config) else []

    _show_classes(findings, terminal)
    findings.show(terminal)
    if findings.skipped:
        terminal.say("Left out:")
        for item in findings.skipped[:MAX_ROWS]:
            terminal.say(f"  {item.split}  {item.id}: {item.reason}")
        _say_rest(len(findings.skipped), terminal)
    try:
        room = estimate_room(dataset.images, sizes.stored, locations.cache_folder(config))
        terminal.say(f"With the preset {config.preset} and {config.backbone.name}: {room}")
    except InputError as error:  # The run may be on another machine, or find the data in the cache.
        terminal.warn(str(error))
    return {
        "classes": findings.classes,
        "counts": {"train": 0, "val": 0, "test": 0} | findings.counts,
        "class_counts": {
            split: dict(zip(findings.classes, counts, strict=True))
            for split, counts in findings.class_counts.items()
        },
        "trusted_val": findings.trusted_val,
        "skipped": [item._asdict() for item in findings.skipped],
        "warnings": dataset.warnings + findings.warnings() + about_mirroring,
        "reading": dataset.account.readings,
        "passed_over": [item._asdict() for item in dataset.account.passed_over],
        "framing": {"size": sizes.input, "fit": framing.fit, "grey_range": framing.grey_range},
    }


def _check_mirroring(dataset: Dataset, framing: Framing, terminal: Terminal) -> list[str]:
    """Returns the warning, if it gives one."""
    per_class, sizes = max(1, IMAGES_TO_TELL_BY // 2 // len(dataset.classes)), Sizes(*[SKETCH_SIDE] * 3)
    seen = seen_by_the_network(dataset.sources["train"], dataset.classes, per_class, sizes, framing)
    pixels_NHWC, labels_N = np.array([x.picture for x in seen]), np.array([x.label for x in seen])
    if seen and mirroring_harms(pixels_NHWC, labels_N, dataset.classes):
        terminal.warn(MIRRORING_HARMS)
        return [MIRRORING_HARMS]
    terminal.say(MIRRORS)
    return []


def _show_classes(findings: Findings, terminal: Terminal) -> None:
    table = Table("Class", box=box.SIMPLE_HEAD)
    for split in findings.class_counts:
        table.add_column(split if findings.trusted_val or split != "val" else "held out", justify="right")
    for name, *counts in list(zip(findings.classes, *findings.class_counts.values(), strict=True))[:MAX_ROWS]:
        table.add_row(name, *(f"{count:,}" for count in counts))
    terminal.show(table)
    _say_rest(len(findings.classes), terminal)


def _say_rest(rows: int, terminal: Terminal) -> None:
    if rows > MAX_ROWS:
        terminal.say(f"  ... and {rows - MAX_ROWS:,} more, which --json lists.")
