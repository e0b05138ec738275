"""Class folders: ROOT/CLASS/.../image.jpg."""

import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.ingest.source import Sample

SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}


class FolderSource:
    declared_classes = ()

    def __init__(self, root: Path) -> None:
        self.root = root
        self.ids = sorted(path.relative_to(root).as_posix() for path in _images(root))
        if not any("/" in id for id in self.ids):
            raise InputError(
                f"{root} holds no class folders with images. Expected a layout such as {root / 'cat/1.jpg'}."
            )

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Sample]:
        for id in self.ids:
            try:
                encoded = (self.root / id).read_bytes()
            except OSError:
                encoded = b""
            # Bytes of a file name that are not UTF-8 become escapes such as \xe9, so the id can be stored.
            text = os.fsencode(id).decode(errors="backslashreplace")
            folder, slash, _ = text.partition("/")
            yield Sample(text, folder if slash else None, encoded)


def _images(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, but not back into a folder that is being read."""
    real = folder.resolve()
    if real in above:
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_dir():
            yield from _images(path, (*above, real))
        elif path.suffix.lower() in SUFFIXES:
            yield path
