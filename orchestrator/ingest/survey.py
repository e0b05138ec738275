"""A first pass over the data, before any decoding: its fingerprint, classes and image size."""

import hashlib
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.errors import InputError
from orchestrator.ingest.decoding import DecodeError, open_picture
from orchestrator.ingest.source import Sample, Source
from orchestrator.terminal import Terminal
from trainables.shards import SplitName

IMAGES_TO_MEASURE = 50


@dataclass(frozen=True)
class Survey:
    digests: dict[SplitName, str]
    classes: tuple[str, ...]
    typical_side: int


def class_name(label: str) -> str:
    """One spelling for a name, whether macOS or Linux wrote it."""
    return unicodedata.normalize("NFC", label)


def survey(sources: Mapping[SplitName, Source], terminal: Terminal) -> Survey:
    digests: dict[SplitName, str] = {}
    counts: dict[SplitName, Counter[str]] = {}
    sides: list[int] = []
    for split, source in sources.items():
        digest, counts[split] = hashlib.sha256(), Counter()
        stride = max(1, len(source) // IMAGES_TO_MEASURE)
        for number, sample in enumerate(terminal.track(source, len(source), f"Reading {split}")):
            digest.update(ascii((sample.id, sample.label, len(sample.encoded))).encode())
            digest.update(sample.encoded)
            if sample.label is not None:
                counts[split][class_name(sample.label)] += 1
            if split == "train" and number % stride == 0:
                sides.extend(_shorter_side(sample))
        if not counts[split]:
            raise InputError(f"The {split} data holds no labelled image.")
        digests[split] = digest.hexdigest()
    if not sides:
        raise InputError("The train data holds no readable images.")

    declared = dict.fromkeys(map(class_name, sources["train"].declared_classes))
    in_order = declared | dict.fromkeys(sorted(counts["train"], key=_natural_order))
    classes = tuple(name for name in in_order if name in counts["train"])
    _check_classes(classes, counts, terminal)
    return Survey(digests, classes, statistics.median_low(sides))


def _shorter_side(sample: Sample) -> Iterator[int]:
    with suppress(DecodeError):
        yield min(open_picture(sample.encoded).size)


def _natural_order(name: str) -> tuple[list[int | str], str]:
    """2 before 10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", name))], name


def _check_classes(
    classes: tuple[str, ...], counts: Mapping[SplitName, Counter[str]], terminal: Terminal
) -> None:
    if len(classes) < 2:
        raise InputError(f"The train data has one class, {classes[0]!r}. A classifier needs two or more.")
    for split, found in counts.items():
        if unknown := sorted(found.keys() - set(classes)):
            raise InputError(
                f"The {split} data has classes that the train data lacks: {_some(unknown)}. "
                f"The train data has: {_some(list(classes))}."
            )
    if unscored := [name for name in classes if name not in counts["val"]]:
        terminal.warn(f"The val data has no images of {_some(unscored)}, so no score covers those classes.")


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
