"""Whether mirroring an image changes its class, as it does for arrows, or for left and right hands."""

import re
from collections.abc import Sequence

import numpy as np

from coteach.quality.kernel import of_unit_length
from coteach.quality.types import Labels

IMAGES_TO_TELL_BY = 1000
MIN_LOSS, STANDARD_ERRORS = 0.05, 3.5


def names_left_and_right(classes: Sequence[str]) -> bool:
    return {word for name in classes for word in re.findall("[a-z]+", name.lower())} >= {"left", "right"}


def mirroring_harms(thumbnails_NHWC: np.ndarray, labels_N: Labels, classes: Sequence[str]) -> bool:
    """By the classes' names, or if nearest neighbours clearly get worse once they include mirror images."""
    if names_left_and_right(classes):
        return True
    centred_NHWC = thumbnails_NHWC - thumbnails_NHWC.mean((1, 2, 3), keepdims=True, dtype=np.float32)
    plain_ND, mirrored_ND = (
        of_unit_length(x.reshape(len(x), -1)) for x in (centred_NHWC, centred_NHWC[:, :, ::-1])
    )
    similarities_2NN = np.stack([plain_ND @ plain_ND.T, plain_ND @ mirrored_ND.T])
    similarities_2NN[:, np.eye(len(labels_N), dtype=bool)] = -2
    before_N, after_N = (
        labels_N[x.argmax(1)] == labels_N for x in (similarities_2NN[0], similarities_2NN.max(0))
    )
    lost, gained = int((before_N & ~after_N).sum()), int((after_N & ~before_N).sum())
    return bool(lost - gained > max(MIN_LOSS * len(labels_N), STANDARD_ERRORS * np.sqrt(lost + gained)))
