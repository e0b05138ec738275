"""One class map for all splits, joined by name."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from coteach.core.errors import InputError
from coteach.data.prepared import SplitName
from coteach.data.source import Source

Name = TypeVar("Name", bound=str)

NO_LABEL_NAMES = re.compile(
    r"_*(un-?labell?ed|no[ _-]?labels?|not[ _-]labell?ed)_*|#N/A|#(REF|VALUE)!|<NA>", re.IGNORECASE
)


def label_counts(labels: pa.Array) -> dict[str, int]:
    return {row["values"]: row["counts"] for row in pc.value_counts(labels.drop_null()).to_pylist()}


def respell(sources: Mapping[Name, Source], warn: Callable[[str], None]) -> dict[Name, Source]:
    """Give the splits one spelling of each class, where their formats differ. Train must come first."""
    declared = next((source.declared_classes for source in sources.values() if source.declared_classes), ())
    numbered = {str(number): name for number, name in enumerate(declared)}
    known, respelled = set(declared), {}
    for split, source in sources.items():
        names = label_counts(source.labels).keys()
        # pandas writes 3 as 3.0 when the column has a blank.
        if all(re.fullmatch(r"\d+\.0+", name) for name in names) and not names <= known:
            source = _renamed(source, {name: name.partition(".")[0] for name in names})
            names = label_counts(source.labels).keys()
        if names and names <= numbered.keys() and names.isdisjoint(declared):
            warn(f"The {split} labels are numbers. They take another split's names: 0 is {declared[0]!r}.")
            source = replace(_renamed(source, numbered), declared_classes=declared)
        known |= label_counts(source.labels).keys()
        respelled[split] = source
    return respelled


def without_false_classes(source: Source) -> Source:
    """Names such as _unlabeled say that there is no label. Beside `label` alone, `no_label` is a class."""
    counts = label_counts(source.labels)
    names = sorted(name for name in counts if NO_LABEL_NAMES.fullmatch(name))
    if not names or any(re.fullmatch("label(l?ed)?s?", name, re.IGNORECASE) for name in counts):
        return source
    labels = pc.if_else(pc.is_in(source.labels, pa.array(names)), None, source.labels)
    return replace(source, labels=labels, reading={**source.reading, "read_as_unlabelled": some(names)})


def _renamed(source: Source, names: Mapping[str, str]) -> Source:
    old, new = (pa.array(list(side), pa.string()) for side in (names.keys(), names.values()))
    return replace(source, labels=new.take(pc.index_in(source.labels, old)))


def join_classes(found: Mapping[SplitName, Collection[str]], declared: Sequence[str]) -> tuple[str, ...]:
    """The model's classes: those of train and val, in the declared order or else in natural order."""
    for split, names in found.items():
        if not names:
            raise InputError(f"The {split} data holds no usable image with a label.")
    of_train, of_val = set(found["train"]), set(found.get("val", ()))
    for name in sorted(of_val - of_train):
        if meant := next((known for known in sorted(of_train) if _is_misspelling(name, known)), None):
            raise InputError(
                f"The val data has the class {name!r}, and the train data has {meant!r}. Spell them alike, "
                f"or if they do differ, give train an image of {name!r}."
            )
    # If most of val's names are new, the splits name their classes in different ways.
    known = of_train | of_val if len(of_val - of_train) < len(of_val & of_train) else of_train
    classes = tuple(
        name for name in dict.fromkeys([*declared, *sorted(known, key=_natural_order)]) if name in known
    )
    if len(classes) < 2:
        raise InputError(f"The train data has one class, {classes[0]!r}. A classifier needs two or more.")
    for split, names in found.items():
        if unknown := sorted(set(names) - known, key=_natural_order):
            raise InputError(
                f"The {split} data has classes of which the train data has no usable image: {some(unknown)}. "
                f"The train data has: {some(classes)}."
            )
    return classes


def _is_misspelling(first: str, second: str) -> bool:
    """They differ in case, punctuation, the order of letters, or about one letter. Numbers must agree."""
    if list(map(int, re.findall(r"\d+", first))) != list(map(int, re.findall(r"\d+", second))):
        return False
    first, second = (re.sub(r"[\W\d_]", "", name.casefold()) for name in (first, second))
    if sorted(first) == sorted(second):
        return True
    share = SequenceMatcher(None, first, second).ratio()
    return share >= 0.75 and round((1 - share) * (len(first) + len(second))) <= 2


def odd_names(classes: Sequence[str]) -> Iterator[str]:
    """Warnings about classes that may be accidents. Only the user can tell."""
    spellings: dict[str, list[str]] = {}
    for name in classes:
        spellings.setdefault(_bare_name(name), []).append(name)
    if alike := [name for names in spellings.values() if len(names) > 1 for name in names]:
        yield f"These are different classes, though their names are nearly the same: {some(alike)}."
    if missing := spellings.get("nan", []) + spellings.get("null", []):
        yield f"{some(missing)} is read as a class. For an unlabelled image, leave the label blank."
    if broken := [name for name in classes if "\n" in name]:
        yield f"These classes have a line break in their names: {some(broken)}. Is a quote left open?"
    known = set(classes)
    parts = {
        name: re.split(r"\s*[;,|+]\s*" if re.search("[;,|+]", name) else " ", re.sub(r"[][()'\"]", "", name))
        for name in classes
    }
    if several := [name for name, words in parts.items() if len(set(words)) > 1 and set(words) <= known]:
        yield (
            f"These look like several labels, but an image can have one label, so each is a class: "
            f"{some(several)}. Give those images one label, or a blank."
        )


def _bare_name(name: str) -> str:
    """Without case, accents, width, invisible characters and punctuation.

    A+ and A-, or 1.5 and 15, stay apart.
    """
    letters = unicodedata.normalize("NFKD", name.casefold())
    text = "".join(
        x for x in letters if unicodedata.category(x) != "Cf" and not "\u0300" <= x <= "\u036f"
    ).casefold()
    text = re.sub(r"^(\d+)\.0+$", r"\1", text).rstrip(".。").strip(" ,;:!?'\"‘’“”")  # noqa: RUF001
    return re.sub(r"(?<=[^\W\d_])[\s_.-]+(?=\w)", "", text) or name


def _natural_order(name: str) -> tuple[list[int | str], str]:
    """2 before 10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", name))], name


def some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10:,} more" if len(names) > 10 else "")
