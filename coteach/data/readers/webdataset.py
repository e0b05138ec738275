"""WebDataset: tar shards in which adjacent files, as x.jpg and x.cls, share a path up to the first dot."""

import io
import posixpath
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from coteach.core.errors import InputError
from coteach.core.places import MAX_FILE_BYTES, TOO_LARGE, Place
from coteach.core.storage import is_visible
from coteach.data.readers import suffixes
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.folders import file_id
from coteach.data.readers.side_records import LARGEST_LABEL_BYTES, SideRecords
from coteach.data.readers.suffixes import has_suffix
from coteach.data.source import Content, NoLabelsError, Source

BUFFER_BYTES = 1 << 16

Sample = dict[str, tarfile.TarInfo]
"""Its files, by what follows the first dot."""


def read_webdataset(origin: Place, shards: Sequence[Place], options: TableOptions) -> Source:
    ids, records, left_out = list[str](), SideRecords(options), Counter[str]()
    for shard in shards:
        name = shard.name if shard == origin else shard.path.removeprefix(f"{origin.path}/")
        seen = Counter[str]()
        with _opened(shard) as archive:
            for sample in _samples(archive):
                images, members, used = _images(sample), {x.name: x for x in sample.values()}, None
                if len(images) > 1:
                    raise InputError(
                        f"{shard} holds {images[0].name} and {images[1].name}. "
                        "Keep one image a sample, or unpack it."
                    )
                if images:
                    if images[0].size > MAX_FILE_BYTES:
                        raise InputError(f"{images[0].name} in {shard} is {TOO_LARGE}.")
                    seen[id := file_id(f"{name}/{posixpath.normpath(images[0].name)}")] += 1
                    ids.append(id if seen[id] == 1 else f"{id}#{seen[id]}")
                    names = {suffix: member.name for suffix, member in sample.items()}
                    used = records.add(names, partial(_side_file, archive, members), shard)
                for suffix, member in sample.items():
                    if suffix != used and member not in images:
                        left_out[f"files in the shards that end in .{suffix}"] += 1
    if not (options.to_predict or any(records.labels)):
        raise NoLabelsError(
            f"{origin} has no samples such as x.jpg with x.cls, so it is no WebDataset. "
            + (records.advice or "Unpack any other archive first.")
        )

    def contents() -> Iterator[Content]:
        for shard in shards:
            with _opened(shard) as archive:
                for sample in _samples(archive):
                    yield from (_content(archive, image) for image in _images(sample))

    reading = {"layout": f"WebDataset, in {len(shards):,} shards"}
    source = records.as_source(origin, ids, contents)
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
    except MemoryError:
        raise InputError(f"{shard} has a header that does not fit in memory, so it is damaged.") from None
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


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo, most_bytes: int = -1) -> bytes:
    file = archive.extractfile(member)
    assert file
    return file.read(most_bytes)


def _side_file(archive: tarfile.TarFile, members: dict[str, tarfile.TarInfo], name: str) -> bytes:
    return _content(archive, members[name], min(members[name].size, LARGEST_LABEL_BYTES + 1))
