"""Clothing1M as it is distributed. The folders under images/ are shards, not classes."""

from collections.abc import Iterator
from dataclasses import replace

from coteach.core.errors import InputError
from coteach.core.places import Place, follow
from coteach.data.prepared import SplitName
from coteach.data.readers.text import read_text
from coteach.data.source import Content, Source

MARKER, CLEAN_LABELS, CLASS_NAMES = "noisy_label_kv.txt", "clean_label_kv.txt", "category_names_eng.txt"
# As in the papers, the clean training list is not used.
LISTS: dict[SplitName, str] = {
    "train": "noisy_train_key_list.txt",
    "val": "clean_val_key_list.txt",
    "test": "clean_test_key_list.txt",
}


def read_clothing1m(root: Place, split: SplitName) -> Source:
    classes = _lines(root / CLASS_NAMES)
    numbered = {str(number): name for number, name in enumerate(classes)} | {"-1": ""}
    file = root / (MARKER if split == "train" else CLEAN_LABELS)
    labels = {}
    for line in _lines(file):
        # Split at the last gap alone: file names hold commas.
        *key, number = line.rsplit(None, 1)
        if not key or number not in numbered:
            raise InputError(f"{file}: {line!r} is not a key and a label from 0 to {len(classes) - 1}.")
        labels[key[0]] = numbered[number]
    keys = _lines(root / LISTS[split])

    def contents() -> Iterator[Content]:
        return (follow(root, key) for key in keys)

    source = Source.of(root / LISTS[split], keys, map(labels.get, keys), contents, classes)
    return replace(source, tables=(root / CLASS_NAMES, file, root / LISTS[split]))


def _lines(file: Place) -> list[str]:
    if not file.exists():
        raise InputError(f"{file.parent} looks like Clothing1M, but has no {file.name}.")
    return [line.strip() for line in read_text(file).splitlines() if line.strip()]
