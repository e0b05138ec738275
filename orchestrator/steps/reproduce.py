"""The check before a version can be champion: loaded from the store, it must answer as it did in training."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from mlflow.entities.model_registry import ModelVersion

from coteach.core.errors import root_cause
from coteach.core.executor import Allocation
from coteach.data.chunks import try_reading
from coteach.data.originals import Originals
from orchestrator.execution.run import Run
from orchestrator.tracking.archives import answer_of, archive_of

# The model runs on a CPU, so it gets a sample of a large validation split.
MAX_BATCHES, MAX_BYTES = 4, 128 << 20
# A GPU's convolutions round otherwise, and a sharp calibration magnifies that on a few images.
TOLERANCE, ROUNDING, MAX_SHARE_BEYOND_TOLERANCE = 0.05, 1e-4, 0.01


def why_not_reproduced(
    run: Run,
    version: ModelVersion,
    expected: Callable[[np.ndarray], np.ndarray],
    originals: Originals,
    batch_size: int,
) -> str | None:
    """It is given the original files, so its decoding and preprocessing are checked too.

    `expected` gives the probabilities of some rows of val.
    """
    val_rows, images = run.table.rows_of("val"), dict[int, bytes]()
    sample = np.random.default_rng(0).permutation(val_rows)[: MAX_BATCHES * batch_size]
    room = MAX_BYTES
    for row, content in originals.at(sample):
        if room > 0 and isinstance(encoded := try_reading(content), bytes):
            images[row], room = encoded, room - len(encoded)
    if not images:
        return "none of the validation images can be read any more"
    archive = run.tracker.outbox.insist(lambda: archive_of(version, run.tracker.uri))
    job = partial(_reload_and_predict, archive, list(images.values()))
    found = run.do(job, "reloading the registered model", on_cpus=True)
    return (
        found
        if isinstance(found, str)
        else difference(found, expected(np.searchsorted(val_rows, list(images))))
    )


def difference(found_NC: np.ndarray, expected_NC: np.ndarray) -> str | None:
    if found_NC.shape != expected_NC.shape:
        return f"it gives {found_NC.shape[1]} classes, not {expected_NC.shape[1]}"
    # As a share of an image's range, or an unsure model would pass with any answers.
    is_off_N = ~(np.abs(found_NC - expected_NC).max(1) <= TOLERANCE * np.ptp(expected_NC, axis=1) + ROUNDING)
    if is_off_N.mean() > MAX_SHARE_BEYOND_TOLERANCE:
        return f"its probabilities differ on {is_off_N.sum():,} of {len(is_off_N):,} validation images"
    return None


def _reload_and_predict(archive: bytes, images: Sequence[bytes], allocation: Allocation) -> np.ndarray | str:
    try:
        return np.array(answer_of(archive, images)["probabilities"].tolist(), np.float32)
    except Exception as error:  # That is the finding. The version stays registered, for the user to look at.
        return f"it does not load and predict ({root_cause(error)})"
