"""Pictures that go with an image and are none themselves: masks, thumbnails, depth maps."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence

COMPANION_COLUMNS = re.compile("mask|seg|thumb|depth|annot", re.IGNORECASE)
_WORD = "(?:(?:mask|seg|segmentation|gt|ground.?truth|label|thumb|thumbnail|depth|annotation|superpixel)s?)"
_OF_AN_ORIGINAL = re.compile("images?|imgs?|orig(inal)?|raw|rgb|jpe?g|png|tiff?")
COMPANION_FOLDER = re.compile(rf"(?:.*[-_ ])?{_WORD}", re.IGNORECASE)
_LAST_WORD = re.compile(r"[-_. ]([a-z]+)$", re.IGNORECASE)
LEAST_SHARE_OF_VARIANTS = 0.25


def companions(images: Sequence[str], class_level: int = 1) -> set[str]:
    """Those named after another image, as is x_mask.png, or cat/masks/x.png beside cat/images/x.png."""
    suspects = [image for image in images if re.search(_WORD, image, re.IGNORECASE)]
    originals: set[tuple[str, tuple[str, ...]]] = set()
    for folder, stem in map(_parts, images if suspects else ()):
        if not _is_companion_folder(folder, class_level):
            originals |= {(folder, words := _words(stem)), (f"{posixpath.dirname(folder)}/*", words)}
    found = set()
    for image in suspects:
        folder, stem = _parts(image)
        words, homes = _words(stem), [folder]
        marks = [place for place, word in enumerate(words) if re.fullmatch(_WORD, word)]
        # x_mask, x_mask_2 and x_lesion_mask.
        names = [
            x
            for at in marks
            for x in (words[:at] + words[at + 1 :], words[:at], words[: at - 1])
            if x or at == 0
        ]
        if _is_companion_folder(folder, class_level):
            names, homes = [*names, words], [posixpath.dirname(folder), f"{posixpath.dirname(folder)}/*"]
        if any((home, name) in originals for home in homes for name in names):
            found.add(image)
    return found


def variants(images: Sequence[str]) -> Iterator[tuple[str, int]]:
    """An example and a count, for each other way in which many images are named after another."""
    known, counts, examples = Counter(map(_parts, images)), Counter[str](), dict[str, str]()
    names = Counter(stem for _, stem in known)
    for image in images:
        folder, stem = _parts(image)
        if (word := _LAST_WORD.search(stem)) and (folder, stem[: word.start()]) in known:
            way = word[1]
        elif known[folder, stem] > 1:
            way = posixpath.splitext(image)[1]
        elif names[stem] > 1 and "/" not in folder and COMPANION_FOLDER.fullmatch(folder):
            way = folder
        else:
            continue
        counts[way] += 1
        examples.setdefault(way, image)
    if counts.total() >= LEAST_SHARE_OF_VARIANTS * len(images):
        yield from ((examples[way], count) for way, count in counts.most_common(3))


def _words(stem: str) -> tuple[str, ...]:
    words = re.findall(r"[^\W\d_]+|\d+", re.sub("(?<=[a-z])(?=[A-Z])", " ", stem).lower())
    return tuple(word for word in words if not _OF_AN_ORIGINAL.fullmatch(word))


def _parts(image: str) -> tuple[str, str]:
    folder, _, name = image.rpartition("/")
    return folder, name.rpartition(".")[0] or name


def _is_companion_folder(folder: str, class_level: int) -> bool:
    """One at the classes' level may be a class, as in mask/ and no_mask/."""
    return folder.count("/") >= class_level and bool(COMPANION_FOLDER.fullmatch(posixpath.basename(folder)))
