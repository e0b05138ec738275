"""A page of each class's images, as the network will see them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from coteach.data.chunks import square_chunk
from coteach.data.dataset import Dataset
from coteach.data.decoding import Framing
from coteach.data.sizes import Sizes
from coteach.data.source import Source
from coteach.quality.sampling import first_of_each_class
from coteach.report.gallery import data_uri
from coteach.report.pages import templates

MAX_PER_CLASS, MAX_IMAGES = 12, 3000


class Seen(NamedTuple):
    id: str
    label: int
    picture: Image.Image


def seen_by_the_network(
    source: Source, classes: Sequence[str], per_class: int, sizes: Sizes, framing: Framing
) -> list[Seen]:
    """Some readable images of each class."""
    labels_N = pc.index_in(source.labels, pa.array(classes)).to_numpy().astype(np.int64)
    is_chosen_N, start, seen = first_of_each_class(labels_N, per_class), (sizes.stored - sizes.crop) // 2, []
    for (id, _, content), label in zip(
        source.select(is_chosen_N), labels_N[is_chosen_N].tolist(), strict=True
    ):
        if isinstance(square := square_chunk([content], sizes.stored, framing)[0], bytes):
            picture = Image.frombytes("RGB", (sizes.stored,) * 2, square)
            seen.append(Seen(id, label, picture.crop((start, start, start + sizes.crop, start + sizes.crop))))
    return seen


def contact_sheet(dataset: Dataset, sizes: Sizes, framing: Framing) -> str:
    sources = {split: source for split, source in dataset.sources.items() if split != "unlabelled"}
    per_class = int(np.clip(MAX_IMAGES // (len(dataset.classes) * len(sources)), 1, MAX_PER_CLASS))
    rows: list[dict[str, list[tuple[str, str]]]] = [{} for _ in dataset.classes]
    for split, source in sources.items():
        title = "held out" if split == "val" and not dataset.trusted_val else split
        for id, label, picture in seen_by_the_network(source, dataset.classes, per_class, sizes, framing):
            rows[label].setdefault(title, []).append((id, data_uri(picture)))
    page = templates().get_template("contact_sheet.html")
    return page.render(classes=list(zip(dataset.classes, rows, strict=True)), sizes=sizes, framing=framing)
