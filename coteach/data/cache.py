"""A node's cache of prepared data, and the copy on S3 from which nodes without a shared disk fill it.

No interruption leaves a half-made entry: on a disk it appears by a rename, and on S3 by its manifest.
"""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from coteach.core.files import DamagedError
from coteach.core.storage import CloudPath, Location
from coteach.core.values import coteach_home
from coteach.data.packs import copy_rows, packs_of, trim_packs
from coteach.data.prepared import (
    INDEX_FILE,
    MANIFEST_FILE,
    PREPARE_AGAIN,
    PreparedData,
    map_array,
    map_table,
    write_table,
)

DRAFT = ".partial-"
PACKS_AT_ONCE = 8


def default_cache() -> Path:
    return coteach_home() / "prepared"


@contextmanager
def drafting(cache: Path, key: str) -> Iterator[Path]:
    """An empty folder to fill and then rename. A second process with the same key waits for the first."""
    cache.mkdir(parents=True, exist_ok=True)
    for abandoned in cache.glob(f"{DRAFT}*"):
        with suppress(Timeout), _lock(cache, abandoned.name.removeprefix(DRAFT)).acquire(blocking=False):
            shutil.rmtree(abandoned, ignore_errors=True)
    draft = cache / f"{DRAFT}{key}"
    with _lock(cache, key):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _lock(cache: Path, key: str) -> FileLock:
    return FileLock(cache / f".{key}.lock")


def is_complete(entry: Location) -> bool:
    return (entry / MANIFEST_FILE).exists()


def is_whole(folder: Path, say: Callable[[str], None] = print, also: Callable[[], object] = tuple) -> bool:
    """Whether a local entry is there and opens. A damaged one is deleted, so hold the lock of `drafting`.

    `also` reads any further files of the entry.
    """
    if not folder.exists():
        return False
    try:
        data = PreparedData(folder)
        for split in data.manifest.all_counts:
            data.split(split)
        also()
    except (DamagedError, FileNotFoundError) as error:
        say(f"{folder} is made again, as it is damaged: {str(error).removesuffix(PREPARE_AGAIN)}")
        shutil.rmtree(folder)
        return False
    return True


def publish(folder: Path, entry: CloudPath) -> None:
    """Upload an entry and, beside it, packs of its own images alone. Packs that are there already stay."""
    indices = {file: map_table(file) for file in folder.glob(f"*/{INDEX_FILE}")}
    trimmed = trim_packs(folder.parent, indices)
    with drafting(folder.parent, f"upload-{folder.name}") as draft:
        for name, (pack, rows) in trimmed.sources.items():
            if not (entry.parent / name).exists():
                (entry.parent / name).upload(
                    pack if rows is None else copy_rows(pack, rows, draft / "pack.npy")
                )
    for file in sorted(filter(Path.is_file, folder.rglob("*")), key=lambda file: file.name == MANIFEST_FILE):
        target = entry / file.relative_to(folder).as_posix()
        if file in trimmed.indices:
            write_table(target, trimmed.indices[file])
        elif not target.exists():
            target.upload(file)


def fetch(entry: Location, cache: Path | None = None) -> Path:
    """The entry on this node's disk. One in a cloud is downloaded once, however many trials ask at a time."""
    if isinstance(entry, Path):
        return entry
    folder = (cache or default_cache()) / entry.name
    with drafting(folder.parent, folder.name) as draft:
        if not is_whole(folder):
            print(f"Fetching {entry} into {folder.parent}")
            for name in entry.files():
                _download(entry / name, draft / name)
            with ThreadPoolExecutor(PACKS_AT_ONCE) as threads:
                list(threads.map(partial(_fetch_pack, entry.parent, draft), packs_of(draft)))
            draft.rename(folder)
    return folder


def _fetch_pack(remote_cache: CloudPath, draft: Path, pack: str) -> None:
    file = draft.parent / pack
    try:
        map_array(file)
    except DamagedError:
        _download(remote_cache / pack, draft / file.name)
        file.parent.mkdir(parents=True, exist_ok=True)
        (draft / file.name).replace(file)


def _download(file: CloudPath, target: Path) -> None:
    from pyarrow.fs import LocalFileSystem, copy_files

    target.parent.mkdir(parents=True, exist_ok=True)
    with file.connected() as cloud:
        copy_files(
            file.path,
            str(target),
            source_filesystem=cloud,
            destination_filesystem=LocalFileSystem(),
            chunk_size=32 << 20,  # Each chunk is a request.
        )
