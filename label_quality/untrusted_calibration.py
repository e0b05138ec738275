"""Calibrating the teacher's scores with no trusted label.

Clean labels calibrate them as trusted ones would. Noisy ones cannot: a labeller who errs on doubtful images
gives the same labels as one who is always right about images that are more doubtful. So the labels are
used only as far as they seem clean, and otherwise the slopes are assumed.

Suffixes give shapes: S images of a sample, C classes.
"""

import numpy as np

from label_quality.calibration import Labels
from label_quality.kernel import Array
from label_quality.score_calibration import ScoreCalibration

# The evident noise, as a share of the model's doubt, up to which labels seem clean and from which noisy.
SEEMS_CLEAN, SEEMS_NOISY = 0.05, 0.12
# On this share of each class, the clearest images, a model's own errors fall below this share of its rate.
CLEAREST_SHARE, ERRORS_WHEN_CLEAR = 0.25, 0.45
# On clean labels the assumed slopes are too sure, but keep this share of the true doubt.
LEAST_SHARE_OF_DOUBT = 0.25


def calibrate_without_trust(scores_SC: Array, labels_S: Labels) -> tuple[ScoreCalibration, float, float]:
    """A calibration, the evident noise, and how surely that is real, from 0 to 1."""
    assumed = ScoreCalibration.assumed(scores_SC)
    of_given, evident = assumed.fitted_to_given(scores_SC, labels_S)
    doubt = max(1e-3, 1 - of_given.confidence(scores_SC))
    noisiness = float(np.interp(evident / doubt, (SEEMS_CLEAN, SEEMS_NOISY), (0, 1)))
    if doubt < (assumed_doubt := 1 - assumed.confidence(scores_SC)):
        return of_given, evident, noisiness
    # The regression learns noise that always confuses the same classes, so none of that is evident.
    if assumed_doubt < LEAST_SHARE_OF_DOUBT * doubt or _disagrees_on_clear_images(
        assumed.logits(scores_SC), labels_S
    ):
        return assumed, evident, noisiness
    return of_given.toward(assumed, noisiness), evident, noisiness


def _disagrees_on_clear_images(logits_SC: Array, labels_S: Labels) -> bool:
    predicted_S, top_S2 = logits_SC.argmax(1), np.partition(logits_SC, -2, axis=1)[:, -2:]
    order_S, counts_C = np.lexsort((top_S2[:, 0] - top_S2[:, 1], predicted_S)), np.bincount(predicted_S)
    sorted_S = predicted_S[order_S]
    ranks_S = np.arange(len(labels_S)) - (counts_C.cumsum() - counts_C)[sorted_S]
    differs_S = sorted_S != labels_S[order_S]
    return bool(
        differs_S[ranks_S < CLEAREST_SHARE * counts_C[sorted_S]].mean() > ERRORS_WHEN_CLEAR * differs_S.mean()
    )
