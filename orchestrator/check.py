"""`coteach check`: read and decode every image as a run would, and report. It stores nothing."""

from functools import partial
from typing import Any

from rich import box
from rich.table import Table

from orchestrator.config import Config, locations
from orchestrator.errors import InputError
from orchestrator.ingest.backbone import choose_network, frame
from orchestrator.ingest.dataset import open_dataset
from orchestrator.ingest.findings import Findings
from orchestrator.ingest.parallel import start_helpers
from orchestrator.ingest.pixels import read_without_storing
from orchestrator.ingest.prepare import estimate_room
from orchestrator.ingest.scan import Scan
from orchestrator.stages.default_backbone import describe_default
from orchestrator.stages.inputs import with_held_out_copies
from orchestrator.terminal import Terminal
from trainables.networks.backbones import Habits

MAX_ROWS = 50
DEFAULT_ENCODERS_SIDE = 224


def check_data(config: Config, terminal: Terminal) -> dict[str, Any]:
    """Returns what `--json` prints."""
    dataset = open_dataset(config.data, terminal, use_unlabelled=bool(config.relabel.rounds))
    dataset = with_held_out_copies(config, dataset)
    if config.for_photographs and dataset.sides.are_photographs:  # A check fetches nothing unasked.
        terminal.say(describe_default(config := config.for_photographs))
        sizes, _ = frame(
            config.data.fit, dataset.sides, config.data.image_size or DEFAULT_ENCODERS_SIDE, Habits()
        )
    else:
        sizes = choose_network(config, dataset.sides, say=terminal.say).sizes
    with start_helpers(dataset.images, dataset.sides.typical, ray_from=None) as helpers:
        scan = Scan(dataset, config.data.max_skipped_share, terminal)
        findings = scan.run(partial(read_without_storing, dataset, helpers))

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
        "warnings": dataset.warnings + findings.warnings(),
    }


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
