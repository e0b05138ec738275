"""A run's features and pixels as rows of numbers, which is how `coteach.quality` takes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from coteach.data.image_table import ImageTable
from coteach.data.prepared import Split
from coteach.data.run_data import PIXELS, RunData
from coteach.data.thumbnails import IMAGES_PER_READ, averaging_matrix, thumbnails
from coteach.quality.neighbours import blocks_of

PIXEL_FEATURES_SIDE = 16


@dataclass(frozen=True)
class SplitEmbeddings:
    """A split's features. Where it holds pixels, thumbnails stand in for them."""

    split: Split

    def __len__(self) -> int:
        return len(self.split)

    def __getitem__(self, rows: Any) -> np.ndarray:
        if len(self.split.item_shape) == 1:
            return self.split.gather(rows)
        small = thumbnails(self.split, rows, min(self.split.item_shape[0], PIXEL_FEATURES_SIDE))
        return small.reshape(len(small), -1)


class PixelView(SplitEmbeddings):
    """Thumbnails by plain arithmetic, which an exported model can repeat exactly."""

    def __getitem__(self, rows: Any) -> np.ndarray:
        side, rows = self.split.item_shape[0], np.arange(len(self))[rows]
        shrink = averaging_matrix(side, min(side, PIXEL_FEATURES_SIDE))
        blocks = (self.split.gather(rows[block]) for block in blocks_of(len(rows), IMAGES_PER_READ))
        small = [shrink @ images_BHWC.transpose(0, 3, 1, 2) @ shrink.T for images_BHWC in blocks]
        return np.concatenate(small).reshape(len(rows), -1)


def open_view(data: RunData, images: ImageTable, input: str) -> SplitEmbeddings:
    return (PixelView if input == PIXELS else SplitEmbeddings)(data.open(images, input))
