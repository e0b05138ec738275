"""What a student learns: images at its own size, with its parent's probabilities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coteach.core.errors import InputError
from coteach.core.terminal import Terminal
from coteach.data.chunks import Decoded, decode_chunk
from coteach.data.classes import some
from coteach.data.decoding import Framing
from coteach.data.image_table import SPLITS, ImageTable
from coteach.data.parallel import Chunk, start_decoding_pool
from coteach.data.prepared import (
    KEY_BYTES,
    MANIFEST_FILE,
    Manifest,
    PreparedData,
    append_rows,
    finish_rows,
    write_index,
)
from coteach.data.source import Source
from coteach.quality.mirroring import names_left_and_right
from coteach.quality.noise import Beliefs
from coteach.quality.sampling import first_of_each_class
from coteach.quality.types import UNLABELLED
from coteach.serving.model import Model

HELD_OUT_SHARE, MAX_HELD_OUT, LEAST_IMAGES = 0.05, 2000, 20
# Mirroring or turning is used if the parent keeps so many of its answers, overall and in every class.
IMAGES_TO_TRY, KEPT_OVERALL, KEPT_IN_A_CLASS, LEAST_OF_A_CLASS = 200, 0.85, 0.5, 4


@dataclass(frozen=True)
class Lessons:
    data: PreparedData
    table: ImageTable
    """Train has no labels. Unless val is trusted, it is held out of train, and has the parent's answers."""
    beliefs: Beliefs
    """The parent's, for each row of the table."""
    mirrors: bool
    turns: bool


def prepare_lessons(
    parent: Model, sources: Sequence[tuple[str, Source]], side: int, folder: Path, terminal: Terminal
) -> Lessons:
    """`sources` have their split, and the scored ones come first. No picture is used twice."""
    rows, parts, seen, sample = list[dict[str, object]](), list[Beliefs](), set[bytes](), list[np.ndarray]()
    total, pack = sum(len(source) for _, source in sources), folder / "pixels.npy"
    random = np.random.default_rng(0)
    with terminal.progress("Asking the model", total) as advance:
        for split, source in sources:
            cells = zip(source.ids.to_pylist(), _class_numbers(source, split, parent.classes), strict=True)
            for large, small in _decoded(source, parent, side):
                kept = []
                for row, (id, label) in enumerate(islice(cells, len(large.outcomes))):
                    is_usable = isinstance(picture := large.outcomes[row], bytes) and picture not in seen
                    if is_usable and (split == "train" or label != UNLABELLED):
                        seen.add(picture)  # type: ignore[arg-type]
                        key = large.file_digests[row * KEY_BYTES :][:KEY_BYTES]
                        rows.append({"id": id, "label": label, "key": key, "split": SPLITS.index(split)})
                        kept.append(row)
                if kept:
                    append_rows(pack, example := small.pixels[kept])
                    probabilities_BC = _probabilities(parent, large.pixels[kept])
                    parts.append(Beliefs.likeliest(probabilities_BC, np.full(len(kept), UNLABELLED)))
                    is_drawn_B = random.random(len(kept)) < IMAGES_TO_TRY / total * (split == "train")
                    sample += list(large.pixels[kept][is_drawn_B])
                advance(len(large.outcomes))
    if (usable := sum(row["split"] == SPLITS.index("train") for row in rows)) < LEAST_IMAGES:
        raise InputError(
            f"Distilling takes at least {LEAST_IMAGES} readable training images, and there are {usable}."
        )
    if len(rows) < total:
        terminal.say(
            f"Left out, as unreadable, as copies or as scored images with no label: {total - len(rows):,}."
        )
    finish_rows(pack, example)
    beliefs = Beliefs.join(*parts)
    data, table = _as_entry(pa.Table.from_pylist(rows), pack, parent, side)
    return Lessons(data, _with_val(table, beliefs), beliefs, *_symmetries(parent, sample))


def _class_numbers(source: Source, split: str, classes: Sequence[str]) -> list[int]:
    if split == "train":
        return [UNLABELLED] * len(source)
    if unknown := sorted(set(source.labels.drop_null().to_pylist()) - set(classes)):
        raise InputError(f"The {split} data has classes that the model lacks: {some(unknown)}.")
    return pc.index_in(source.labels, pa.array(classes)).fill_null(UNLABELLED).to_pylist()


def _decoded(source: Source, parent: Model, side: int) -> Iterator[tuple[Decoded, Decoded]]:
    sizes = parent.image_size, side
    with start_decoding_pool(len(source), max(sizes), give_way=True) as pool:
        yield from pool.map(partial(_at_both_sizes, sizes, parent.framing), source.contents(), max(sizes))


def _at_both_sizes(sizes: tuple[int, int], framing: Framing, chunk: Chunk) -> tuple[Decoded, Decoded]:
    return decode_chunk(chunk, sizes[0], framing), decode_chunk(chunk, sizes[1], framing)


def _probabilities(model: Model, pixels_NHWC: np.ndarray) -> np.ndarray:
    starts = range(0, len(pixels_NHWC), model.batch_size)
    return np.concatenate([model.probabilities(pixels_NHWC[at : at + model.batch_size]) for at in starts])


def _symmetries(parent: Model, sample: Sequence[np.ndarray]) -> tuple[bool, bool]:
    """Whether mirroring, and whether a quarter turn, leave the parent's answers as they are."""
    if len(sample) < LEAST_IMAGES:
        return False, False
    before_N = _probabilities(parent, pixels_NHWC := np.array(sample)).argmax(1)

    def keeps(changed_NHWC: np.ndarray) -> bool:
        is_kept_N, counts_C = (
            _probabilities(parent, changed_NHWC).argmax(1) == before_N,
            np.bincount(before_N),
        )
        is_lost_C = (np.bincount(before_N, is_kept_N) < KEPT_IN_A_CLASS * counts_C) & (
            counts_C >= LEAST_OF_A_CLASS
        )
        return bool(is_kept_N.mean() >= KEPT_OVERALL and not is_lost_C.any())

    mirrors = not names_left_and_right(parent.classes) and keeps(pixels_NHWC[:, :, ::-1])
    return mirrors, keeps(np.rot90(pixels_NHWC, 1, (1, 2)))


def _as_entry(rows: pa.Table, pack: Path, parent: Model, side: int) -> tuple[PreparedData, ImageTable]:
    """Prepared data with all images in one split. Only the table tells the splits apart."""
    entry, count = pack.with_name("entry"), len(rows)
    index = rows.select(["id", "label", "key"]).append_column("pack", pa.repeat(pack.name, count))
    write_index(entry / "train", index.append_column("row", [np.arange(count, dtype=np.int32)]))
    splits_N = rows["split"].to_numpy().astype(np.int8)
    trusted_val = bool((splits_N == SPLITS.index("val")).any())
    Manifest(
        fingerprint="",
        val_fingerprint="",
        classes=parent.classes,
        counts={"train": count},
        trusted_val=trusted_val,
        stored_size=side,
        **parent.framing._asdict(),
        mean=(128, 128, 128),
        std=(64, 64, 64),
    ).save(entry / MANIFEST_FILE)
    data = PreparedData(entry)
    return data, replace(ImageTable.of_prepared(data), origins_N=splits_N, splits_N=splits_N)


def _with_val(table: ImageTable, beliefs: Beliefs) -> ImageTable:
    if table.trusted_val:
        return table
    train = table.rows_of("train")
    count = min(MAX_HELD_OUT, round(HELD_OUT_SHARE * len(train)))
    rows = train[first_of_each_class(np.zeros(len(train), np.int64), count)]
    splits_N, labels_N = table.splits_N.copy(), table.labels_N.copy()
    splits_N[rows], labels_N[rows] = SPLITS.index("val"), beliefs.best_classes[rows]
    return replace(table, splits_N=splits_N, labels_N=labels_N)
