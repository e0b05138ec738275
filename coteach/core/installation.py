"""Whether a run can work here: the system, and users' files such as `cluster.py` that hide our packages."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

from coteach.core.errors import InputError

PACKAGES = ("cluster", "orchestrator", "search_spaces", "trainables")


def why_a_package_is_hidden() -> str | None:
    """Python searches the script's folder, or the working one, before the installed packages."""
    root = Path(__file__).resolve().parents[2]
    for name in PACKAGES:
        found = PathFinder.find_spec(name)
        if found and found.origin and Path(found.origin).resolve().parent != root / name:
            return f"{found.origin} hides coteach's own package `{name}`. Rename it, or start Python with -P."
    return None


def check_system() -> None:
    if sys.platform not in ("linux", "darwin"):
        raise InputError("coteach runs on Linux and macOS. On Windows, install it inside WSL 2.")
