"""Several annotators' labels of photographs: whose consensus is right most often."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.accuracy.linear_rival import LinearRival
from coteach.quality.sampling import fold_rows

FOLDS = 5


def measure_votes(data: Path, out: Path) -> dict[str, Any]:
    from cleanlab.multiannotator import get_label_quality_multiannotator, get_majority_vote_label

    command = ["audit", "--train", data / "votes.csv", "--val", data / "val", "--test", data / "test"]
    command += ["--out", out / "votes", "--set", f"data.cache={out / 'cache'}"]
    subprocess.run(
        [str(Path(sys.executable).with_name("coteach")), *map(str, command)], check=True, stdout=sys.stderr
    )
    truth, votes = pd.read_csv(data / "truth.csv").set_index("image"), pd.read_csv(data / "votes.csv")
    classes, features = np.unique(truth["label"]), pd.read_parquet(out / "features.parquet")
    wide = votes.assign(label=np.searchsorted(classes, votes["label"])).pivot_table(
        "label", "image", "annotator", "first"
    )
    wide, val = wide.reindex(truth.index), features[features.index.str.startswith(f"{data / 'val'}/")]
    majority_N = get_majority_vote_label(wide.to_numpy())
    val_N = np.searchsorted(classes, [id.split("/")[-2] for id in val.index])
    rival = LinearRival(features[: len(truth)].to_numpy(), majority_N, val.to_numpy(), val_N, val.to_numpy())
    probabilities_NC = np.empty((len(truth), len(classes)))
    for rows in (fold_rows(majority_N, fold, FOLDS) for fold in range(FOLDS)):
        probabilities_NC[rows] = rival.out_of_fold(rows)
    crowdlab = get_label_quality_multiannotator(wide.to_numpy(), probabilities_NC, verbose=False)[
        "label_quality"
    ]
    answers = {
        "majority": classes[majority_N],
        "crowdlab": classes[crowdlab["consensus_label"]],
        "linear model alone": classes[probabilities_NC.argmax(1)],
        "coteach": pd.read_csv(out / "votes/label_issues.csv", index_col="id")["suggested_label"].reindex(
            truth.index
        ),
    }
    is_scored = truth["kind"].isin(["original", "copy"])
    parts = {"all": is_scored, "with several votes": is_scored & (wide.count(axis=1) > 1)}
    return {
        part: {"images": int(rows.sum())}
        | {name: (truth["true_label"] == x)[rows].mean() for name, x in answers.items()}
        for part, rows in parts.items()
    }
