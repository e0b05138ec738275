"""Checking that the cache's disk has room, before anything is written."""

import shutil
from pathlib import Path

from coteach.core.errors import InputError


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
