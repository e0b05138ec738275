"""Judging labels by a network's beliefs, where there is no teacher.

Suffixes give shapes: N images, S of a sample, C classes.
"""

import numpy as np

from coteach.quality.label_audit import LabelAudit, audit_of
from coteach.quality.noise import Beliefs, fit_noise
from coteach.quality.noise_range import NoiseRange, noise_range
from coteach.quality.rounds import IMAGES_TO_CALIBRATE
from coteach.quality.types import UNLABELLED, Labels, Mask
from coteach.quality.untrusted_calibration import CalibrationBounds, noise_evidence


def judge(
    beliefs: Beliefs,
    labels_N: Labels,
    classes: int,
    trusted_N: Mask | None = None,
    scenes_N: Labels | None = None,
    is_calibrated: bool = True,
) -> LabelAudit:
    """Unless trusted labels have calibrated the beliefs, all that is not evident noise may be their error."""
    scenes_N = np.arange(len(labels_N)) if scenes_N is None else scenes_N
    noise = fit_noise(beliefs, labels_N, classes, trusted_N, scenes_N=scenes_N)
    is_given_N = (labels_N != UNLABELLED) & (True if trusted_N is None else ~trusted_N)
    rows = np.flatnonzero(is_given_N if is_given_N.any() else labels_N != UNLABELLED)
    sample = np.random.RandomState(0).permutation(rows)[:IMAGES_TO_CALIBRATE]
    ends = CalibrationBounds(
        beliefs.take(sample).dense(classes), labels_N[sample], scenes_N[sample], dimensions=classes
    )
    scenes = len(np.unique(scenes_N[is_given_N]))
    signs = noise_evidence(ends, beliefs.take(rows), labels_N[rows], noise.counts_CC, scenes)
    if is_calibrated:
        return audit_of(noise, labels_N, signs)
    signs = signs._replace(doubt=ends.doubt_by_given, doubt_taken_for_noise=0)
    low = noise_range(min(noise.rate, signs.evident_noise), signs).low
    high = max(signs.disagreement, noise.rate)
    return audit_of(noise, labels_N, signs, NoiseRange(low, high))
