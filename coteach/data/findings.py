"""What reading every image found, and telling the user."""

from collections import Counter
from typing import Literal, NamedTuple

from pydantic import Field

from coteach.core.errors import InputError
from coteach.core.files import Stored
from coteach.core.spreadsheet import write_csv
from coteach.core.storage import Location
from coteach.core.terminal import Terminal
from coteach.data.classes import some
from coteach.data.prepared import PREPARE_AGAIN, SplitName

FORMAT = 1
FINDINGS_FILE = "findings.json"
NOISY_VALIDATION = (
    "There is no trusted validation set. Part of the training data was held out, so every choice was "
    "made on noisy labels, and validation accuracy is agreement with those. Give --val if you can."
)
HEADINGS = {
    "unreadable": "Skipped as unreadable",
    "unlabelled": "Skipped as unlabelled",
    "duplicate": "Removed as copies of validation or test images",
    "shared_group": "Removed as leaks, since validation or test has their group too",
    "outlier": "Kept out of training, as they seem to belong to no class",
}


class Skipped(NamedTuple):
    split: SplitName
    """As the user gave it: a held-out image is still train's."""
    id: str
    kind: Literal["unreadable", "unlabelled", "duplicate", "shared_group", "outlier"]
    reason: str


class Findings(Stored):
    remedy = PREPARE_AGAIN

    format: int = FORMAT
    classes: tuple[str, ...]
    class_counts: dict[SplitName, list[int]] = Field(description="Usable images, in the classes' order.")
    trusted_val: bool
    val_also_in_test: int
    skipped: list[Skipped]
    unlabelled: int = Field(default=0, description="How many of the skipped were kept for relabel rounds.")
    conflicts: dict[SplitName, list[tuple[str, str]]] = Field(
        default={}, description="The ids of equal pictures with different labels."
    )

    @property
    def counts(self) -> dict[SplitName, int]:
        return {split: sum(counts) for split, counts in self.class_counts.items()}

    @property
    def left_val(self) -> list[str]:
        """The ids of the val pictures that were removed because they are also in test."""
        return [item.id for item in self.skipped if (item.split, item.kind) == ("val", "duplicate")]

    @property
    def has_removable_val_copies(self) -> bool:
        return 0 < self.val_also_in_test < self.counts["val"]

    def warnings(self, is_for_training: bool = True) -> list[str]:
        warnings = []
        for kind, heading in HEADINGS.items():
            if items := [item for item in self.skipped if item.kind == kind]:
                splits = ", ".join(f"{n:,} {split}" for split, n in Counter(i.split for i in items).items())
                but = (
                    f" Relabel rounds use {self.unlabelled:,}."
                    if kind == "unlabelled" and self.unlabelled
                    else ""
                )
                warnings.append(f"{heading}: {splits}.{but} {examples(items)}")
        for split, pairs in self.conflicts.items():
            named = "; ".join(f"{first} and {second}" for first, second in pairs[:5])
            where = "train" if split == "val" and not self.trusted_val else split
            warnings.append(f"Equal pictures in {where} have different labels ({len(pairs):,}): {named}.")
        if not is_for_training:
            return warnings
        if unscored := [
            name for name, n in zip(self.classes, self.class_counts["val"], strict=True) if not n
        ]:
            warnings.append(f"The val data has no images of {some(unscored)}, so no score covers those.")
        if self.val_also_in_test:
            warnings.append(
                f"{self.val_also_in_test:,} of the val images are also in test. "
                "Choices are made on val, so the test scores will be too high."
            )
        return warnings if self.trusted_val else [*warnings, NOISY_VALIDATION]

    def given_counts(self) -> dict[SplitName, int]:
        """With the held-out images as train's."""
        counts = dict(self.counts)
        if not self.trusted_val:
            counts["train"] += counts.pop("val")
        return counts

    def show(self, terminal: Terminal, is_for_training: bool = True) -> None:
        counts = self.counts if is_for_training else self.given_counts()
        sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
        terminal.say(f"Data: {sizes} images in {len(self.classes):,} classes.")
        for warning in self.warnings(is_for_training):
            terminal.warn(warning)


def write_skipped(path: Location, skipped: list[Skipped]) -> None:
    write_csv(path, Skipped._fields, skipped)


def examples(skipped: list[Skipped]) -> str:
    return "For example: " + "; ".join(f"{item.id} ({item.reason})" for item in skipped[:3]) + "."


def check_unreadable(unreadable: list[Skipped], total: int, max_share: float) -> None:
    """Refuse a split of `total` labelled images, of which these have proved unreadable so far."""
    if len(unreadable) > max_share * total:
        raise InputError(
            f"At least {len(unreadable):,} of the {total:,} {unreadable[0].split} images cannot be read, and "
            f"data.max_skipped_share allows {max_share * 100:g}%. {examples(unreadable)}"
        )
