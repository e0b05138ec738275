"""Pictures that go with an image and are none themselves: masks, thumbnails, depth maps."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

COMPANION_COLUMNS = re.compile("mask|seg|thumb|depth|annot", re.IGNORECASE)
_WORD = "(?:(?:mask|seg|segmentation|gt|ground.?truth|label|thumb|thumbnail|depth|annotation|superpixel)s?)"
_IN_A_NAME = re.compile(rf"^{_WORD}[-_. ]|[-_. ]?{_WORD}(?:[-_ ]?\d+)?$", re.IGNORECASE)
COMPANION_FOLDER = re.compile(rf"(?:.*[-_ ])?{_WORD}", re.IGNORECASE)
_LAST_WORD = re.compile(r"[-_. ]([a-z]+)$", re.IGNORECASE)
LEAST_SHARE_OF_VARIANTS = 0.25


def companions(images: Sequence[str]) -> set[str]:
    """Those named after another image, as is x_mask.png, or cat/masks/x.png beside cat/images/x.png."""
    suspects = [image for image in images if re.search(_WORD, image, re.IGNORECASE)]
    if not suspects:
        return set()
    parts = {image: _parts(image) for image in images}
    known = {(folder, stem) for folder, stem in parts.values()}
    of_others = {
        (holder, stem)
        for folder, stem in known
        if not _is_companion_folder(folder)
        for holder in (folder, posixpath.dirname(folder))
    }
    found = set()
    for image in suspects:
        folder, stem = parts[image]
        plain = _IN_A_NAME.sub("", stem)
        is_beside = plain != stem and (folder, plain) in known
        if is_beside or (_is_companion_folder(folder) and (posixpath.dirname(folder), plain) in of_others):
            found.add(image)
    return found


def variants(images: Sequence[str]) -> Iterator[tuple[str, int]]:
    """An example and a count, for each other word by which many images are named after another."""
    known, counts, examples = set(map(_parts, images)), Counter[str](), dict[str, str]()
    for image in images:
        folder, stem = _parts(image)
        if (word := _LAST_WORD.search(stem)) and (folder, stem[: word.start()]) in known:
            counts[word[1]] += 1
            examples.setdefault(word[1], image)
    if counts.total() >= LEAST_SHARE_OF_VARIANTS * len(images):
        yield from ((examples[word], count) for word, count in counts.most_common(3))


def _parts(image: str) -> tuple[str, str]:
    folder, _, name = image.rpartition("/")
    return folder, name.rpartition(".")[0] or name


def _is_companion_folder(folder: str) -> bool:
    """One at the top may be a class, as in mask/ and no_mask/."""
    return "/" in folder and bool(COMPANION_FOLDER.fullmatch(posixpath.basename(folder)))
