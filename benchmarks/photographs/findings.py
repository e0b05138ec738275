"""An audit of spoiled photographs, scored against `truth.csv`, with Datalab on the same features."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, f1_score

import coteach
from benchmarks.accuracy.linear_rival import LinearRival
from coteach.quality.sampling import fold_rows

FOLDS = 5


def measure_findings(data: Path, out: Path, trusted: bool) -> dict[str, Any]:
    truth = pd.read_csv(data / "truth.csv").set_index("image")
    options = [
        "--test",
        data / "test",
        "--set",
        f"data.cache={out / 'cache'}",
        *["--val", data / "val"] * trusted,
    ]
    first = _audit("--train", data / "train.csv", *options, out=out / "audit")
    changed = pd.read_csv(data / "train.csv")
    changed.loc[:49, "label"] = changed["label"][50:100].to_numpy()
    changed.to_csv(out / "changed.csv", index=False)
    again = _audit(
        "--train", out / "changed.csv", "--set", f"data.image_root={data}", *options, out=out / "again"
    )

    issues = pd.read_csv(out / "audit/label_issues.csv").set_index("id")
    skipped, copies = pd.read_csv(out / "audit/skipped.csv"), issues["duplicate_of"].dropna()
    ours = _scores(
        truth,
        flagged=issues.index[issues["flagged"]],
        junk=issues.index[issues["is_outlier"]],
        in_groups=[*copies.index, *copies],
        leaks=skipped["id"][(skipped["kind"] == "duplicate") & (skipped["split"] == "train")],
        junk_scores=issues["outlier_score"],
    )
    return {"coteach": ours | first, "again": again, **_rivals(data, out, truth, trusted)}


def _audit(*options: object, out: Path) -> dict[str, float]:
    started = time.perf_counter()
    command = [Path(sys.executable).with_name("coteach"), "audit", *options, "--out", out]
    process = subprocess.Popen(list(map(str, command)), stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, summary = time.perf_counter() - started, json.loads((out / "summary.json").read_bytes())
    figures = {name: summary[name] for name in ("feature_seconds", "test_accuracy", "noise_rate")}
    return figures | {"seconds": seconds, "gigabytes": usage.ru_maxrss / 2**20}


def _scores(
    truth: pd.DataFrame,
    flagged: Iterable[str],
    junk: Iterable[str],
    in_groups: Iterable[str],
    leaks: Iterable[str],
    junk_scores: pd.Series,
) -> dict[str, float]:
    """Labels are scored on what is neither junk nor a leak. A copy and its original both count as copies."""
    kind, is_found = truth["kind"], lambda ids: truth.index.isin(list(ids))
    is_judged, has_copy = ~kind.isin(["junk", "leak"]), truth["source"].isin(truth["source"][kind == "copy"])
    is_wrong = truth["label"] != truth["true_label"]
    return {
        "labels_f1": f1_score(is_wrong[is_judged], is_found(flagged)[is_judged]),
        "junk_f1": f1_score(kind == "junk", is_found(junk)),
        "junk_average_precision": average_precision_score(
            kind == "junk", junk_scores.reindex(truth.index).fillna(0)
        ),
        "copies_f1": f1_score(has_copy, is_found(in_groups)),
        "leaks_f1": f1_score(kind == "leak", is_found(leaks)),
    }


def _rivals(data: Path, out: Path, truth: pd.DataFrame, trusted: bool) -> dict[str, Any]:
    """Datalab gets out-of-fold probabilities of a tuned linear model, and the test images to find leaks."""
    if not (stored := out / "features.parquet").exists():
        coteach.embed([data / "train.csv", data / "val", data / "test"]).rename(columns=str).to_parquet(
            stored
        )
    features = pd.read_parquet(stored)
    classes = np.unique(truth["label"])
    train_ND, given_N = features[: len(truth)].to_numpy(), np.searchsorted(classes, truth["label"])
    val, test = (features[features.index.str.startswith(f"{data / split}/")] for split in ("val", "test"))
    val = val if trusted else val[:0]
    val_N, test_N = (np.searchsorted(classes, [id.split("/")[-2] for id in x.index]) for x in (val, test))

    def linear(rows: np.ndarray, labels_N: np.ndarray) -> LinearRival:
        return LinearRival(train_ND[rows], labels_N[rows], val.to_numpy(), val_N, test.to_numpy())

    rival, probabilities_NC = linear(np.arange(len(truth)), given_N), np.empty((len(truth), len(classes)))
    for rows in (fold_rows(given_N, fold, FOLDS) for fold in range(FOLDS)):
        probabilities_NC[rows] = rival.out_of_fold(rows)
    found = datalab(train_ND, given_N, probabilities_NC)
    with_test = datalab(np.r_[train_ND, test], np.r_[given_N, test_N], None, {"near_duplicate": {}})
    twins = with_test.get_issues("near_duplicate")["near_duplicate_sets"][: len(truth)]
    is_leak_N = twins.map(lambda rows: any(row >= len(truth) for row in rows)).to_numpy(bool)
    issues = found.get_issues()
    scores = _scores(
        truth,
        flagged=truth.index[issues["is_label_issue"]],
        junk=truth.index[issues["is_outlier_issue"]],
        in_groups=truth.index[issues["is_near_duplicate_issue"]],
        leaks=truth.index[is_leak_N],
        junk_scores=pd.Series(1 - issues["outlier_score"].to_numpy(), truth.index),
    )
    dropped = np.flatnonzero(issues["is_label_issue"] | issues["is_outlier_issue"] | is_leak_N)
    is_real_N = truth["kind"].isin(["original", "copy"])
    true_N = np.searchsorted(classes, truth["true_label"])
    ceiling = linear(np.flatnonzero(is_real_N), true_N).predict_without(np.array([], int))
    return {
        "datalab": scores | {"test_accuracy": (rival.predict_without(dropped) == test_N).mean()},
        "linear": {"test_accuracy": (rival.plain_predictions == test_N).mean()},
        "true_labels": {"test_accuracy": (ceiling == test_N).mean()},
    }


def datalab(
    features_ND: np.ndarray,
    labels_N: np.ndarray,
    probabilities_NC: np.ndarray | None,
    kinds: dict[str, Any] | None = None,
) -> Any:
    from cleanlab import Datalab

    lab = Datalab({"label": labels_N}, label_name="label")
    kinds = kinds or {"label": {}, "outlier": {}, "near_duplicate": {}}
    with contextlib.redirect_stdout(io.StringIO()):
        lab.find_issues(features=features_ND, pred_probs=probabilities_NC, issue_types=kinds)
    return lab
