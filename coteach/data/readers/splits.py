"""Opening the splits that --train, --val and --test name or hold."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from coteach.core.errors import InputError
from coteach.core.places import Place, place_of
from coteach.data.classes import some
from coteach.data.prepared import SplitName
from coteach.data.readers import demo
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.default_groups import with_default_groups
from coteach.data.readers.layouts import Opener, find_splits, open_split
from coteach.data.readers.split_names import divide, splits_in_paths, splits_mentioned
from coteach.data.settings import Data
from coteach.data.source import NoLabelsError, Source

Tell = Callable[[str], None]


def open_sources(data: Data, say: Tell, warn: Tell) -> dict[SplitName, Source]:
    """Train comes first. --val and --test outrank the splits that --train holds."""
    if data.train is None:
        say(demo.DESCRIPTION)
        return demo.demo_sources()
    options = TableOptions(
        image_column=data.image_column,
        label_column=data.label_column,
        image_root=place_of(data.image_root) if data.image_root else None,
        trusted_label_column=data.trusted_label_column,
        annotator_column=data.annotator_column,
        group_column=data.group_column,
        encoding=data.encoding,
        sheet=data.sheet,
        class_level=data.class_level,
    )
    trusted = replace(options, trusted=True)

    train, beside_train = _open(place_of(data.train), "train", options)
    sources: dict[SplitName, Source] = {"train": train}
    given: dict[SplitName, str | None] = {"val": data.val, "test": data.test}
    for split, location in given.items():
        if location:
            sources[split], _ = _open(place_of(location), split, trusted)
        elif split in beside_train:
            try:
                sources[split] = _labelled(beside_train[split](trusted))
            except NoLabelsError as error:  # As in competitions, which keep the test labels back.
                warn(f"The {split} split has no labels, so it is not used. {error}")
    if data.group_column is None:
        sources = with_default_groups(sources)
    for source in sources.values():
        for warning in source.warnings:
            warn(warning)
    return _with_rows_in_use(sources)


def _open(place: Place, split: SplitName, options: TableOptions) -> tuple[Source, dict[SplitName, Opener]]:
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
        unused = Counter({"rows that are in no known split": len(source) - sum(map(len, parts.values()))})
        unused.update({f"{name} rows": len(part) for name, part in parts.items() if name != split})
        part = replace(parts[split], rows_left_out=source.rows_left_out + unused)
        remedy = f"To use every row of {source.origin}, write train, val or test in its split column."
        has_strays = "split_column" in source.reading and len(source) > sum(map(len, parts.values()))
        return part.warning(remedy) if has_strays else part, splits
    cells = [] if source.splits is None else sorted(filter(None, source.splits.unique().to_pylist()))
    if len(cells) > 1 or (cells and splits_mentioned(cells[0]) - {split} and split == "train"):
        source = source.warning(
            f"Every row of {source.origin} is read as {split}, though its split column says {some(cells)}. "
            "To set rows apart, write train, val or test there."
        )
    elif not cells and source.tables and (folders := splits_in_paths(source.ids)):
        source = source.warning(
            f"Every row of {source.origin} is read as {split}, though its images lie in the folders "
            f"{some(folders)}. To set rows apart, add a column `split` that says train, val or test."
        )
    return source, splits


def _rows_of(read: Opener, split: SplitName) -> Opener:
    return lambda options: replace(divide(read(options))[split], rows_left_out=Counter())


def _with_rows_in_use(sources: dict[SplitName, Source]) -> dict[SplitName, Source]:
    """One split's rows are not left out of a table if another split reads them."""
    return {
        split: replace(
            source,
            rows_left_out=Counter(
                {
                    reason: count
                    for reason, count in source.rows_left_out.items()
                    if not any(
                        reason == f"{name} rows" and x.origin == source.origin for name, x in sources.items()
                    )
                }
            ),
        )
        for split, source in sources.items()
    }


def _labelled(source: Source) -> Source:
    if 0 < len(source) == source.labels.null_count:
        raise NoLabelsError(f"Every label in {source.origin} is blank or -1.")
    return source
