"""Scoring a challenger and the champion on the same images, and neither on one that it has learnt."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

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
    classes: int = 0
    """How many the two share. Only their images count."""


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
    with tempfile.TemporaryDirectory() as scratch:
        model = mlflow.pyfunc.load_model(str(download(champion, tracker.uri, scratch)))
    its_classes = model.metadata.metadata["classes"]
    shared = {numbers[name] for name in its_classes if name in numbers}

    for label, file in challenger.val():
        try:
            digest = file_digest(content := read_content(file))
        except DecodeError:  # Unreadable, so preparation skipped it too.
            continue
        if digest in learnt:
            left_out += 1
        elif digest in ours and label in shared:
            is_new = digest not in known
            answer = (
                model.predict(pd.DataFrame({"image": [content]}))["label"][0]
                if is_new
                else its_classes[known[digest]]
            )
            rows.append((label, ours[digest], numbers.get(answer, len(numbers)), is_new))
    if not rows:
        raise MlflowException("it has trained on all of them" if shared else "they share no class")
    labels_N, ours_N, theirs_N, is_new_N = np.array(rows).T
    to_beat, new_share = score(theirs_N, labels_N, metric), float(is_new_N.mean())
    if not theirs:
        new_share = share_outside_val_sample(champion.tags.get(VAL_SAMPLE_TAG, ""), ours)
        if LEARNT_VAL in champion.tags and new_share < 1:  # Those that it has learnt cannot be told apart.
            to_beat = min(to_beat, tracker.client.get_run(run_id).data.metrics[f"final.val_{metric}"])
    allowance = new_share * selection_allowance(to_beat, labels_N, metric)
    is_whole = not left_out and len(shared) == len(numbers)
    of_challenger = challenger.score if is_whole else score(ours_N, labels_N, metric)
    return Comparison(of_challenger, to_beat, allowance, left_out, len(shared))
