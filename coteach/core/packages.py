"""Telling when a user's own file, such as `cluster.py`, hides one of coteach's packages."""

from importlib.machinery import PathFinder
from pathlib import Path

PACKAGES = ("cluster", "orchestrator", "search_spaces", "trainables")


def why_a_package_is_hidden() -> str | None:
    """Python searches the script's folder, or the working one, before the installed packages."""
    root = Path(__file__).resolve().parents[2]
    for name in PACKAGES:
        found = PathFinder.find_spec(name)
        if found and found.origin and Path(found.origin).resolve().parent != root / name:
            return f"{found.origin} hides coteach's own package `{name}`. Rename it, or start Python with -P."
    return None
