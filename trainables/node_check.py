"""What the preflight asks of each node. It loads no torch, so that it takes about a second."""

import importlib.util
import platform
import shutil
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

from coteach.core.files import digest, write_atomically
from coteach.core.storage import CloudPath, Location
from coteach.data.cache import default_cache
from coteach.data.prepared import MANIFEST_FILE
from coteach.data.run_data import PIXELS, RunData

WORKERS_CODE = ("coteach", "trainables")
PACKAGES = (
    "numpy",
    "pillow",
    "pyarrow",
    "pydantic",
    "ray",
    "safetensors",
    "timm",
    "torch",
    "torchvision",
    "transformers",
)


def versions() -> dict[str, str]:
    """This node's versions, without builds such as +cpu, in which a head and its GPU nodes may differ."""
    files = (
        file
        for package in WORKERS_CODE
        for file in sorted((Path(__file__).parents[1] / package).rglob("*.py"))
    )
    code = digest(b"".join(map(Path.read_bytes, files)), 8)
    found = {"python": ".".join(platform.python_version_tuple()[:2]), "coteach": code}
    for package in PACKAGES:
        try:
            found[package] = metadata.version(package).partition("+")[0]
        except metadata.PackageNotFoundError:
            found[package] = "missing"
    return found


def other_versions(drivers: dict[str, str]) -> list[str]:
    return [
        f"has {name} {version}, and the driver has {drivers.get(name)}"
        for name, version in versions().items()
        if version != drivers.get(name)
    ]


@dataclass(frozen=True)
class Needs:
    versions: dict[str, str]
    out: Location
    witness: Location
    """A file in `out` that the driver has just written."""
    data: RunData
    data_bytes: int
    modules: list[str]
    """Those of a user's own backbones and losses."""


def find_problems(needs: Needs) -> list[str]:
    """Each thing that would stop a trial on this node, in words that follow the node's name."""
    problems, pixels = other_versions(needs.versions), needs.data.entries[PIXELS]

    def attempt(what: str, work: Callable[[], object], advice: str = "") -> bool:
        try:
            work()
        except (OSError, ImportError) as error:
            problems.append(f"cannot {what} ({error}){advice}")
            return False
        return True

    advice = (
        "" if isinstance(needs.out, CloudPath) else ". Put --out on S3, or on a disk that all nodes mount"
    )
    if attempt("read the run's folder", needs.witness.read_bytes, advice):
        attempt("write to the run's folder", lambda: _try_writing(needs.out))
        problems += [
            f"cannot read the pretrained weights, {x}" for x in needs.data.weights.values() if not x.exists()
        ]
        advice = advice and ". Put data.cache on a disk that all nodes mount, or --out on S3"
        attempt("read the prepared data", (pixels / MANIFEST_FILE).read_bytes, advice)
    if isinstance(pixels, CloudPath):
        attempt("keep a copy of the prepared data", lambda: _try_cache(needs))
    for module in needs.modules:
        attempt(
            "import your code", partial(_try_finding, module), ". Send it with `ray job submit --working-dir`"
        )
    return problems


def _try_writing(folder: Location) -> None:
    probe = folder / f".probe-{uuid.uuid4().hex}"
    write_atomically(probe, b"")
    probe.unlink()


def _try_cache(needs: Needs) -> None:
    cache = needs.data.cache or default_cache()
    if not (cache / needs.data.entries[PIXELS].name).exists():
        _try_writing(cache)
        if (free := shutil.disk_usage(cache).free) < needs.data_bytes:
            raise OSError(
                f"it takes {needs.data_bytes / 1e9:.1f} GB, and {cache} has {free / 1e9:.1f} GB free"
            )


def _try_finding(module: str) -> None:
    if not importlib.util.find_spec(module):
        raise ImportError(f"No module named {module!r}")
