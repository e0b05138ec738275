"""Scoring a challenger and the champion on the same images, and neither on one that it has learnt."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from coteach.core.migrations import VAL_SAMPLE_TAG, share_outside_val_sample
from coteach.data.chunks import file_digest
from coteach.data.decoding import DecodeError
from coteach.data.source import Content, read_content
from coteach.quality.metrics import Metric, score, selection_allowance
from orchestrator.tracking.archives import download
from orchestrator.tracking.tracker import Tracker
from orchestrator.tracking.unseen import UnseenPredictions

LEARNT_VAL = "learnt_val"

LabelledFiles = Callable[[], Iterable[tuple[int, Content]]]
"""Gives the class number and the original file of each validation image."""


class Comparison(NamedTuple):
    of_challenger: float
    of_champion: float
    allowance: float = 0
    """The lead that the challenger needs, as it alone was chosen on some of the images."""
    left_out: int = 0
    """How many validation images the champion had trained on."""


class Challenger(NamedTuple):
    score: float
    """Cross-fitted, on all of `val`."""
    metric: Metric
    classes: Sequence[str]
    val: LabelledFiles
    unseen: UnseenPredictions


def compare_with_champion(tracker: Tracker, challenger: Challenger, champion: ModelVersion) -> Comparison:
    """New images go to the champion as their original files: its preprocessing may differ from ours."""
    run_id, ours, metric = str(champion.run_id), challenger.unseen.of_val, challenger.metric
    theirs = UnseenPredictions.download(tracker.client, run_id)
    known, learnt = (theirs.of_val, theirs.learnt) if theirs else ({}, frozenset())
    numbers, rows, left_out = {name: number for number, name in enumerate(challenger.classes)}, [], 0

    @cache
    def model() -> Any:
        with tempfile.TemporaryDirectory() as scratch:
            return mlflow.pyfunc.load_model(str(download(champion, tracker.uri, scratch)))

    for label, file in challenger.val():
        try:
            digest = file_digest(content := read_content(file))
        except DecodeError:  # Unreadable, so preparation skipped it too.
            continue
        if digest in learnt:
            left_out += 1
        elif digest in ours:
            answer = known.get(digest)
            if answer is None:
                answer = numbers[model().predict(pd.DataFrame({"image": [content]}))["label"][0]]
            rows.append((label, ours[digest], answer, digest not in known))
    if not rows:
        raise MlflowException("it has trained on all of them")
    labels_N, ours_N, theirs_N, is_new_N = np.array(rows).T
    to_beat, new_share = score(theirs_N, labels_N, metric), float(is_new_N.mean())
    if not theirs:
        new_share = share_outside_val_sample(champion.tags.get(VAL_SAMPLE_TAG, ""), ours)
        if LEARNT_VAL in champion.tags and new_share < 1:  # Those that it has learnt cannot be told apart.
            to_beat = min(to_beat, tracker.client.get_run(run_id).data.metrics[f"final.val_{metric}"])
    allowance = new_share * selection_allowance(to_beat, labels_N, metric)
    return Comparison(
        score(ours_N, labels_N, metric) if left_out else challenger.score, to_beat, allowance, left_out
    )
