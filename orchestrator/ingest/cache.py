"""Adding a folder to the cache, so that no interruption leaves a half-made one."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.errors import InputError

DRAFT = ".partial-"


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


def check_room(cache: Path, needed: int, what: str) -> str:
    """Refuse what will not fit on the cache's disk. Returns a line about the room."""
    existing = next(folder for folder in (cache, *cache.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    line = f"{what} take about {_amount(needed)} in {cache}, which has {_amount(free)} free."
    if needed > free:
        raise InputError(f"{line} Make room, or set data.cache, data.image_size or data.images_per_class.")
    return line


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"
