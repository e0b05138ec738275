"""WebDataset: tar shards in which adjacent files, as x.jpg and x.cls, share a path up to the first dot."""

import io
import posixpath
import sys
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

from coteach.core.errors import InputError
from coteach.core.places import Place
from coteach.core.storage import is_visible
from coteach.data.readers import suffixes
from coteach.data.readers.columns import TableOptions, label_text
from coteach.data.readers.folders import file_id
from coteach.data.readers.suffixes import has_suffix
from coteach.data.readers.text import parse_json
from coteach.data.source import Content, NoLabelsError, Source

LABEL_SUFFIXES = ("cls", "cls.txt", "class", "label", "json")
LARGEST_LABEL_BYTES, BUFFER_BYTES = 1 << 20, 1 << 16

Sample = dict[str, tarfile.TarInfo]
"""Its files, by what follows the first dot."""


def read_webdataset(origin: Place, shards: Sequence[Place], options: TableOptions) -> Source:
    ids, labels, left_out = list[str](), list[str | None](), Counter[str]()
    wanted, splits = ("json",) if options.names_the_labels else LABEL_SUFFIXES, list[str]()
    groups: list[object] = []
    for shard in shards:
        name = shard.name if shard == origin else shard.path.removeprefix(f"{origin.path}/")
        seen = Counter[str]()
        with _opened(shard) as archive:
            for sample in _samples(archive):
                images, label = _images(sample), next((sample[x] for x in wanted if x in sample), None)
                if len(images) > 1:
                    raise InputError(
                        f"{shard} holds {images[0].name} and {images[1].name}. "
                        "Keep one image a sample, or unpack it."
                    )
                for suffix, member in sample.items():
                    if not images or member not in (images[0], label):
                        left_out[f"files in the shards that end in .{suffix}"] += 1
                if images:
                    seen[id := file_id(f"{name}/{posixpath.normpath(images[0].name)}")] += 1
                    ids.append(id if seen[id] == 1 else f"{id}#{seen[id]}")
                    record = _record(archive, sample["json"]) if "json" in sample else {}
                    splits.append(sys.intern(str(record.get("split") or "")))
                    groups += [record.get(options.group_column)] if options.group_column else []
                    labels.append(
                        _label(archive, label, shard, options) if label and not options.to_predict else None
                    )
    if not (options.to_predict or any(labels)):
        raise NoLabelsError(
            f"{origin} has no samples such as x.jpg with x.cls, so it is no WebDataset. "
            "Unpack any other archive first."
        )

    def contents() -> Iterator[Content]:
        for shard in shards:
            with _opened(shard) as archive:
                for sample in _samples(archive):
                    yield from (_content(archive, image) for image in _images(sample))

    reading = {"layout": f"WebDataset, in {len(shards):,} shards"}
    source = Source.of(
        origin, ids, labels, contents, splits=splits * (any(splits) and not options.to_predict), groups=groups
    )
    return replace(
        source, reading=reading, tables=tuple(shards), rows_left_out=left_out, holds_its_images=True
    )


@contextmanager
def _opened(shard: Place) -> Iterator[tarfile.TarFile]:
    raw: Any = shard.open()
    try:
        with io.BufferedReader(raw, BUFFER_BYTES) as file, tarfile.open(fileobj=file, mode="r:") as archive:
            yield archive
            file.seek(archive.offset)  # One that is cut between two files just seems to end.
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is cut short")
    except tarfile.TarError as error:
        raise InputError(f"{shard} is not a whole tar file: {error}") from None


def _samples(archive: tarfile.TarFile) -> Iterator[Sample]:
    def key(member: tarfile.TarInfo) -> tuple[str, str]:
        folder, name = posixpath.split(member.name)
        return folder, name.partition(".")[0]

    files = (member for member in archive if member.isfile() and is_visible(posixpath.basename(member.name)))
    for _, members in groupby(files, key):
        sample: Sample = {}
        for member in members:
            if (suffix := posixpath.basename(member.name).partition(".")[2]) in sample:  # The key repeats.
                yield sample
                sample = {}
            sample[suffix] = member
        yield sample


def _images(sample: Sample) -> list[tarfile.TarInfo]:
    return [member for member in sample.values() if has_suffix(member.name, suffixes.IMAGES)]


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member)
    assert file
    return file.read()


def _record(archive: tarfile.TarFile, member: tarfile.TarInfo) -> dict[str, Any]:
    with suppress(ValueError):  # It need not be a record, unless it holds the label.
        if member.size <= LARGEST_LABEL_BYTES and isinstance(
            found := parse_json(_content(archive, member)), dict
        ):
            return found
    return {}


def _label(
    archive: tarfile.TarFile, member: tarfile.TarInfo, shard: Place, options: TableOptions
) -> str | None:
    try:
        if member.size > LARGEST_LABEL_BYTES:
            raise ValueError("it is too long for a label")
        text = _content(archive, member).decode()
        if not member.name.endswith(".json"):
            return text
        record = parse_json(text)
        keys = options.labels(list(record)) if isinstance(record, dict) else []
        return label_text(record[keys[0]]) if keys else None
    except ValueError as error:
        raise InputError(f"{member.name} in {shard}: {error}.") from None
