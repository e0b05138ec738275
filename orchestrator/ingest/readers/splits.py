"""Opening the splits that --train, --val and --test name or hold."""

from collections.abc import Callable
from dataclasses import replace

from orchestrator.config.schema import Data
from orchestrator.errors import InputError
from orchestrator.ingest.readers import demo
from orchestrator.ingest.readers.columns import TableOptions
from orchestrator.ingest.readers.layouts import Opener, find_splits, open_split
from orchestrator.ingest.readers.split_names import divide
from orchestrator.ingest.source import NoLabelsError, Source
from stored_data.places import Place, place_of
from stored_data.shards import SplitName

Tell = Callable[[str], None]


def open_sources(
    data: Data, say: Tell, warn: Tell, follows_every_link: bool = False
) -> dict[SplitName, Source]:
    """Train comes first. --val and --test outrank the splits that --train holds."""
    if data.train is None:
        say(demo.DESCRIPTION)
        return demo.demo_sources()
    root = place_of(data.image_root) if data.image_root else None
    options = TableOptions(
        data.image_column,
        data.label_column,
        root,
        False,
        data.trusted_label_column,
        follows_every_link=follows_every_link,
    )
    trusted = replace(options, trusted=True)

    train, beside_train = _open(place_of(data.train), "train", options, say)
    sources: dict[SplitName, Source] = {"train": train}
    given: dict[SplitName, str | None] = {"val": data.val, "test": data.test}
    for split, location in given.items():
        if location:
            sources[split], _ = _open(place_of(location), split, trusted, say)
        elif split in beside_train:
            try:
                sources[split] = _labelled(beside_train[split](trusted))
                say(f"Found {split}: {sources[split].origin}")
            except NoLabelsError as error:  # As in competitions, which keep the test labels back.
                warn(f"The {split} split has no labels, so it is not used. {error}")
    for source in sources.values():
        for warning in source.warnings:
            warn(warning)
    return sources


def _open(
    place: Place, split: SplitName, options: TableOptions, say: Tell
) -> tuple[Source, dict[SplitName, Opener]]:
    """One split from a path, and every split that the path holds."""
    splits = dict(find_splits(place))
    if splits and split not in splits:
        raise InputError(f"{place} is a whole dataset, and has no {split} split.")
    read = splits.get(split, lambda options: open_split(place, options))
    source = read(options)
    if parts := divide(source):
        if split not in parts:
            raise InputError(f"{source.origin} has a split column, and no row of it says {split}.")
        # Read again, since trusted rows may have a label column of their own.
        splits = {name: _rows_of(read, name) for name in parts} | splits
        unused = len(source) - sum(map(len, parts.values()))
        source = parts[split]
        if unused:
            source = source.warning(f"Rows of {source.origin} in no known split are not used: {unused:,}.")
    if splits:
        say(f"Found {split}: {source.origin}")
    return source, splits


def _rows_of(read: Opener, split: SplitName) -> Opener:
    return lambda options: divide(read(options))[split]


def _labelled(source: Source) -> Source:
    if 0 < len(source) == source.labels.null_count:
        raise NoLabelsError(f"Every label in {source.origin} is blank or -1.")
    return source
