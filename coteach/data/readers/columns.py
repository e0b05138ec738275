"""Finding the image and label columns of a table, and reading a typed label as a class name."""

import json
import math
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from coteach.core.errors import InputError
from coteach.core.places import Place, follow
from coteach.data.source import NoLabelsError

# In order of preference. A manifest's guess is also tried against the files that exist.
IMAGE_COLUMNS = (
    *("image", "img", "image_bytes", "bytes", "path", "image_path", "img_path", "file_path", "filepath"),
    *("file", "image_file", "file_name", "filename", "image_name", "jpg", "png", "webp", "image_id", "id"),
)
# Where a label column has none of the usual names, Label Studio's own columns are told from it by these.
LABEL_STUDIO_COLUMNS = (
    *("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"),
    *("coteach_id", "given", "suggested"),
)
ANNOTATOR_COLUMNS = (
    *(
        "annotator",
        "annotator_id",
        "worker",
        "worker_id",
        "workerid",
        "labeller",
        "labeler",
        "rater",
        "rater_id",
    ),
    "completed_by",
)
# A wrong guess here could pass unnoticed. So `label` wins, and any other must be the only one in the table.
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "category", "target", "fine_label", "given_label")
# In a table of predictions, these outrank the usual names, which may then hold the given labels.
PREDICTION_COLUMNS = (
    "prediction",
    "predicted",
    "predicted_label",
    "predicted_class",
    "pred",
    "suggested_label",
)
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "data_set", "dataset", "usage")
SPLIT_FLAGS = {
    **dict.fromkeys(("is_valid", "is_val", "is_validation"), ("train", "val")),
    "is_test": ("train", "test"),
    **dict.fromkeys(("is_train", "is_training", "is_training_image"), ("test", "train")),
}
"""By a column's name, the splits of its false and its true rows."""
TRUTHS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "": 0, "none": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}
_SAYS_SPLIT = re.compile(r"(?<![a-z])(split|partition)(?![a-z])", re.IGNORECASE)
_WHOLE_BOX = re.compile(r"bbox.*|boxes|bounding.?box.*", re.IGNORECASE)
_COORDINATE = re.compile(
    r"(box.?)?([xy](.?(m(in|ax)|cent(er|re)|[012]))?|left|top|right|bottom)", re.IGNORECASE
)


class SeveralLabelsError(ValueError):
    """A cell holds a list of them."""


class Columns(NamedTuple):
    image: str
    label: str
    """Empty for a table of images to predict."""
    split: str | None
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class TableOptions:
    image_column: str | None = None
    label_column: str | None = None
    image_root: Place | None = None
    trusted: bool = False
    """The two columns were named for the training table, so they serve only if no usual name does."""
    trusted_label_column: str | None = None
    of_predictions: bool = False
    is_reviewed: bool = False
    """A table of corrections, whose columns no setting names."""
    to_predict: bool = False
    """Only the images are read."""
    annotator_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    class_level: int | None = None

    def folder(self, table: Place) -> Place:
        """What the table's relative paths start from."""
        return self.image_root or table.parent

    def follow(self, folder: Place, path: str) -> Place:
        """A path that can name no file stops a run. To `predict`, it is one more missing file."""
        try:
            return follow(folder, path)
        except InputError:
            if not self.to_predict:
                raise
            return folder / path.replace("\0", "\\0")

    def images(self, names: Sequence[str]) -> list[str]:
        """The columns that may hold the images, the likeliest first."""
        chosen = named(names, [self.image_column]) if self.image_column else []
        usual = named(names, ("coteach_id", "id", *IMAGE_COLUMNS) if self.of_predictions else IMAGE_COLUMNS)
        return chosen if self.image_column and not self.trusted else chosen + usual

    def labels(self, names: Sequence[str]) -> list[str]:
        if self.to_predict:
            return []
        if exact := self._exact_label_column:
            return named(names, [exact])
        if self.of_predictions and (predicted := named(names, PREDICTION_COLUMNS)):
            return predicted
        usual = named(names, LABEL_COLUMNS[:1]) or named(names, LABEL_COLUMNS)
        if named(names, ["annotation_id"]):
            usual += named(names, ["choice"])  # Label Studio also exports the labels that were imported.
        answers = [name for name in names if name.startswith("Answer.")]  # Mechanical Turk's.
        return (
            usual
            or named(names, [self.label_column] if self.label_column else [])
            or named(names, ["choice"])
            or answers
        )

    def annotators(self, names: Sequence[str], table: Place) -> str | None:
        if self.to_predict or self.of_predictions:
            return None
        if self.annotator_column and not self.trusted and not named(names, [self.annotator_column]):
            raise InputError(
                f"{table} has no column {self.annotator_column!r}, which data.annotator_column names."
            )
        return next(iter(named(names, [self.annotator_column or "\0", *ANNOTATOR_COLUMNS])), None)

    def groups(self, names: Sequence[str], table: Place) -> str | None:
        found = named(names, [self.group_column] if self.group_column else [])
        if self.group_column and not (found or self.trusted):
            raise InputError(
                f"{table} has no column {self.group_column!r}, which --group-column names. "
                f"It has: {', '.join(filter(None, names[:30]))}."
            )
        return next(iter(found), None)

    @property
    def label_flag(self) -> str:
        if self.of_predictions:
            return "--set pre_cleaning.label_column=NAME"
        return "--set data.trusted_label_column=NAME" if self.trusted else "--label-column"

    def find(
        self, names: Sequence[str], table: Place, image: str | None = None, other_labels: Sequence[str] = ()
    ) -> Columns:
        """`image` and `other_labels` are what the cells have shown. The latter serve if no name does."""
        images, labels = [image] if image is not None else self.images(names), self.labels(names)
        labels = labels or ([] if self._exact_label_column else list(other_labels))
        flag = self.label_flag
        image_flag = "--set pre_cleaning.id_column=NAME" if self.of_predictions else "--image-column"
        has = f"Its header names: {', '.join(filter(None, names[:30]))}."
        if names and names[0] == "column1":
            has = "It has no header, so its columns are called column1, column2 and so on."
        if self.is_reviewed and not (images and len(labels) == 1 and not named(labels, ["given_label"])):
            raise InputError(
                f"{table} needs the columns id and label, or those of the report's download. {has}"
            )
        if not images:
            what = f"column {self.image_column!r}" if self.image_column else "column such as image or path"
            raise InputError(
                f"{table} has no {what}. {has} Name the images' with {image_flag}. "
                "If that is a row of data, put a header above it."
            )
        if self.to_predict:
            return Columns(images[0], "", None, ())
        if not labels:
            exact = self._exact_label_column
            what = f"column {exact!r}" if exact else "column such as label or class"
            refusal = InputError if exact else NoLabelsError
            if list(names) == ["column1"]:
                raise refusal(f"{table} has no labels. Each line needs an image's path, and then its label.")
            raise refusal(f"{table} has no {what}. {has} Name the labels' with {flag}.")
        if len(labels) > 1:
            raise InputError(f"{table} has the columns {' and '.join(labels)}. Keep one, or use {flag}.")
        warnings = tuple(
            f"The trusted labels are read from the column {labels[0]!r} of {table}, since --label-column "
            f"is for train. For {passed_over!r}, use {flag}."
            for passed_over in named(names, [self.label_column] if self.label_column else [])
            if passed_over != labels[0] and not self._exact_label_column
        )
        splits = [name for name in split_columns(names) if name != labels[0]]
        return Columns(images[0], labels[0], splits[0] if splits else None, warnings)

    @property
    def names_the_labels(self) -> bool:
        return bool(self._exact_label_column)

    @property
    def _exact_label_column(self) -> str | None:
        return self.trusted_label_column if self.trusted else self.label_column


def named(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    return [name for key in map(_plain, wanted) for name in names if _plain(name) == key]


def has_boxes(names: Sequence[str]) -> bool:
    return any(map(_WHOLE_BOX.fullmatch, names)) or sum(bool(_COORDINATE.fullmatch(x)) for x in names) > 1


def split_columns(names: Sequence[str]) -> list[str]:
    """By their names alone."""
    return list(
        dict.fromkeys([*named(names, (*SPLIT_COLUMNS, *SPLIT_FLAGS)), *filter(_SAYS_SPLIT.search, names)])
    )


def split_text(column: str, cell: object) -> str:
    """What a cell of the split column says. In a column such as is_valid, that is a split's name."""
    text = "" if cell is None else str(cell)
    splits, truth = SPLIT_FLAGS.get(_plain(column)), TRUTHS.get(text.lower())
    return sys.intern(splits[truth] if splits and truth is not None else text)


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def label_text(label: object) -> str | None:
    """A label from JSON or Parquet. pandas saves whole numbers as floats if a column has a blank."""
    if isinstance(label, str) and label.startswith(('{"choices"', '[{"taxonomy"')):  # Label Studio's, in CSV.
        label = json.loads(label)
    while (inner := _unwrapped(label)) is not label:
        label = inner
    if label is None or isinstance(label, str):
        return label
    if isinstance(label, int):
        return str(label).lower()  # Also true and false.
    if isinstance(label, float) and (math.isnan(label) or label.is_integer()):
        return None if math.isnan(label) else str(int(label))
    fault = f"a label must be text or a whole number, but one is {label!r:.60}"
    raise (
        SeveralLabelsError(f"{fault}. An image can have one label")
        if isinstance(label, list)
        else ValueError(fault)
    )


def _unwrapped(label: object) -> object:
    """Labelling tools wrap a class in lists of one, and in objects that say more about it."""
    match label:
        case []:
            return None
        case {"taxonomy": [*paths]}:  # A class may be ticked together with those above it.
            names = ["/".join(map(str, path)) if isinstance(path, list) else str(path) for path in paths]
            return [name for name in names if not any(other.startswith(f"{name}/") for other in names)]
        case [inner] | {"choices": inner} | {"label": inner} | {"classifications": inner}:
            return inner
    return label
