"""Where a worker finds a run's images. It is small, so it travels with every trial and job."""

from pathlib import Path

from pydantic import Field

from coteach.core.settings import Spec
from coteach.core.storage import Location
from coteach.data.cache import fetch
from coteach.data.image_table import ImageTable
from coteach.data.prepared import PreparedData, Split

PIXELS = "pixels"
"""The name of the input of every encoder that is not frozen. A frozen one's is its own id."""
WITH_LAYERS = ".layers"
"""After a frozen encoder's id, this names its usual features together with those of its hidden layers."""


class RunData(Spec):
    entries: dict[str, Location] = Field(
        description="Of the cache, by the name of the input that each holds."
    )
    weights: dict[str, Location] = Field(default={}, description="Of the pretrained encoders, by their ids.")
    widths: dict[str, int] = Field(default={}, description="Of the frozen encoders' usual features.")
    table: Location | None = Field(default=None, description="None for the images as they were prepared.")
    cache: Path | None = Field(default=None, description="Where a node keeps what it fetches from S3.")

    def images(self) -> ImageTable:
        if self.table:
            return ImageTable.read(self.table)
        return ImageTable.of_prepared(self.prepared(next(iter(self.entries))))

    def open(self, images: ImageTable, input: str = PIXELS) -> Split:
        """The pixels or the features of these images, with their given labels."""
        split = self.prepared(input).everything().take(images.prepared_rows_N, images.labels_N)
        return split.first_columns(self.widths[input]) if input in self.widths else split

    def prepared(self, input: str) -> PreparedData:
        return PreparedData(fetch(self.entries[input.removesuffix(WITH_LAYERS)], self.cache))
