"""A set is a folder with train.parquet, val.parquet and test.parquet, in Hugging Face's layout."""

import csv
from pathlib import Path

import pyarrow.parquet as pq
from sklearn.metrics import f1_score

SPLITS = ("train", "val", "test")


def data_settings(data: Path) -> dict[str, str]:
    return {f"data.{split}": str(data.absolute() / f"{split}.parquet") for split in SPLITS}


def wrong_labels(data: Path) -> dict[str, bool]:
    """By the id of each training image, in the file's order. Only scoring may read this."""
    rows = pq.read_table(data / "train.parquet", columns=["image.path", "label", "true_label"]).to_pylist()
    return {row["path"]: row["label"] != row["true_label"] for row in rows}


def f1_of_flags(data: Path, label_issues: Path) -> float:
    with label_issues.open(encoding="utf-8-sig", newline="") as file:
        flags = {row["id"]: row["flagged"] == "true" for row in csv.DictReader(file)}
    wrong = wrong_labels(data)
    return float(f1_score(list(wrong.values()), [flags.get(id, False) for id in wrong]))


def write_files(data: Path, folder: Path) -> None:
    """For tools that read files: the images, and a table of `image` and `label` for each split."""
    for split in SPLITS:
        (folder / split).mkdir(parents=True)
        with (folder / f"{split}.csv").open("w", newline="") as file:
            (writer := csv.writer(file)).writerow(["image", "label"])
            for row in pq.read_table(data / f"{split}.parquet", columns=["image", "label"]).to_pylist():
                (image := folder / split / row["image"]["path"]).write_bytes(row["image"]["bytes"])
                writer.writerow([image, row["label"]])
