"""Injecting label noise, for experiments. The same seed changes the same labels in the same way.

Suffixes give shapes: N images, C classes, D values of an image.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.stats import truncnorm

from coteach.quality.types import Labels

SPREAD_OF_INSTANCE_RATES = 0.1
# Of the logits that choose an image's wrong class. At 3, one or two classes take most of the chance.
SPREAD_OF_INSTANCE_LOGITS = 3


def symmetric(labels_N: Labels, classes: int, rate: float, random: np.random.Generator) -> Labels:
    """This share of the labels moves to another class."""
    others_N = (labels_N + random.integers(1, classes, len(labels_N))) % classes
    return np.where(_chosen(len(labels_N), rate, random), others_N, labels_N)


def redrawn(labels_N: Labels, classes: int, rate: float, random: np.random.Generator) -> Labels:
    """This share is drawn again among all classes, so that one in `classes` of them stays right."""
    drawn_N = random.integers(0, classes, len(labels_N))
    return np.where(_chosen(len(labels_N), rate, random), drawn_N, labels_N)


def mapped(
    labels_N: Labels, class_map: Mapping[int, int], rate: float, random: np.random.Generator
) -> Labels:
    """This share of each class in the map moves to the class that it maps to."""
    given_N = labels_N.copy()
    for source, target in sorted(class_map.items()):
        rows = np.flatnonzero(labels_N == source)
        given_N[rows[_chosen(len(rows), rate, random)]] = target
    return given_N


def instance_dependent(
    labels_N: Labels, classes: int, rate: float, random: np.random.Generator, images: Iterable[NDArray]
) -> Labels:
    """Images that look alike get the same wrong class, after Xia et al. (NeurIPS 2020).

    Each image has its own chance of a wrong label, around `rate`. A random projection of its values, which
    differs for each true class, chooses among the other classes. `images` come in batches.
    """
    values_ND = np.concatenate([_thumbnails(batch) for batch in images])
    values_ND /= np.linalg.norm(values_ND, axis=1, keepdims=True).clip(min=1e-12)
    reach = min(rate, 1 - rate) / SPREAD_OF_INSTANCE_RATES or 1e-9  # The same on both sides keeps the mean.
    chances_N = truncnorm(-reach, reach, rate, SPREAD_OF_INSTANCE_RATES).rvs(len(labels_N), random)
    is_wrong_N, given_N = random.random(len(labels_N)) < chances_N, labels_N.copy()
    for label in range(classes):
        rows = np.flatnonzero(is_wrong_N & (labels_N == label))
        projection_DC = random.normal(0, SPREAD_OF_INSTANCE_LOGITS, (values_ND.shape[1], classes))
        logits_NC = values_ND[rows] @ projection_DC
        logits_NC[:, label] = -np.inf
        given_N[rows] = (logits_NC + random.gumbel(size=logits_NC.shape)).argmax(1)
    return given_N


def _thumbnails(images_BHWC: NDArray) -> NDArray[np.float32]:
    """At most 16 x 16 grey values of each image, less their mean."""
    stride = -(-images_BHWC.shape[1] // 16)
    grey_BD = images_BHWC[:, ::stride, ::stride].mean(3, np.float32).reshape(len(images_BHWC), -1)
    return grey_BD - grey_BD.mean(1, keepdims=True)


def _chosen(count: int, share: float, random: np.random.Generator) -> NDArray[np.bool_]:
    return random.permutation(count) < round(share * count)
