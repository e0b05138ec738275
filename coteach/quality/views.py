"""Choosing the teacher's features among several views, by the given labels alone.

A candidate is a weighting of the views. Kernel ridge regression on it predicts each label with the image's
whole scene left out, and the candidate is scored by the likelihood of the labels. Wrong labels lower every
candidate's score, but hardly change their order. The likelihood tells them apart far more surely than the
share of labels that each predicts.

Suffixes give shapes: N images, S of a sample, C classes, K components.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from coteach.quality.blending import Blend, View, ViewComponents, blend_of
from coteach.quality.calibration import noisy_log_likelihoods
from coteach.quality.kernel import Array, Embeddings, Kernel
from coteach.quality.ridge import Ridge
from coteach.quality.sampling import group_sizes, grouping_by
from coteach.quality.types import UNLABELLED, Labels

MAX_IMAGES, MIN_SCENES = 2000, 40
# With many classes, the sample has only some of them, so that it has this many images of each on average.
IMAGES_PER_CLASS = 15
# The search adds one share of weight at a time, at the first of these degrees of whitening.
MAX_SHARES, WHITENINGS = 4, (0.25, 0.0, 0.5)
# In standard errors: by how much a blend must beat the first view as it is.
LEAST_LEAD = 1
USUAL_SLOPE = 5
# A change harms if it costs this share of what the features tell, by so many standard errors.
HARMLESS_LOSS, CLEAR_LOSS = 0.05, 2
# Up to this share, it is still worth making if learning from the changed images clearly helps.
TOLERABLE_LOSS = 0.1

Shares = tuple[str, ...]
"""A view's name, once for each share of the weight that it has."""


@dataclass(frozen=True)
class ViewChoice:
    weights: dict[str, float]
    """Of the views that are used, by name. Their sum is 1."""
    blend: Blend | None = None
    """None if the first view is used as it is."""
    agreement: float = 0
    """The share of the given labels that the choice predicts without having seen them."""
    first_agreement: float = 0
    """The same for the first view."""
    log_likelihood: float = 0
    """The choice's mean score. It compares choices that were made on the same images."""

    def renamed(self, names: Mapping[str, str]) -> Self:
        return replace(self, weights={names[name]: weight for name, weight in self.weights.items()})


class _Score(NamedTuple):
    log_likelihood: float
    of_images_S: np.ndarray
    agreement: float


def choose_views(views: Mapping[str, View], labels_N: Labels, scenes_N: Labels) -> ViewChoice:
    """The first view stays as it is, unless a blend is clearly better. Unlabelled images take no part."""
    first, (fitting, scored) = next(iter(views)), _samples(labels_N)
    labels_S, scenes_S = np.unique(labels_N[scored], return_inverse=True)[1], grouping_by(scenes_N[scored])
    if len(views) < 2 or len(np.unique(scenes_S)) < MIN_SCENES or not labels_S.any():
        return ViewChoice({first: 1})
    components = _components(views, fitting)
    coordinates = {name: view.coordinates(scored) for name, view in components.items()}

    @cache
    def score(shares: Shares, whitening: float = WHITENINGS[0]) -> _Score:
        weights = _weights(shares).items()
        parts = [coordinates[name] * components[name].factors(x, whitening) for name, x in weights]
        return _left_out_score(np.concatenate(parts, 1), labels_S, scenes_S)

    plain, shares = _left_out_score(views[first].features[scored], labels_S, scenes_S), Shares()
    while components and len(shares) < MAX_SHARES:
        longer = [tuple(sorted([*shares, name])) for name in components if {*shares} != {name}]
        best = max(longer, key=lambda option: score(option).log_likelihood, default=shares)
        if shares and score(best).log_likelihood <= score(shares).log_likelihood:
            break
        shares = best
    # A view that was best alone may add nothing to those that came after it.
    shorter = [rest for name in _weights(shares) if (rest := tuple(x for x in shares if x != name))]
    shares = max([shares, *shorter], key=lambda option: score(option).log_likelihood if option else 0)
    whitening = max(WHITENINGS, key=lambda x: score(shares, x).log_likelihood if shares else 0)
    if not shares or _lead(score(shares, whitening), plain, scenes_S) < LEAST_LEAD:
        return ViewChoice({first: 1}, None, plain.agreement, plain.agreement, plain.log_likelihood)
    blend, chosen = blend_of(components, _weights(shares), whitening, fitting), score(shares, whitening)
    return ViewChoice(_weights(shares), blend, chosen.agreement, plain.agreement, chosen.log_likelihood)


def evenly_blended(views: Mapping[str, View]) -> Embeddings | None:
    """For work that comes before the choice. None if all rows are equal in them."""
    images = len(next(iter(views.values())).features)
    rows = np.sort(np.random.RandomState(0).permutation(images)[:MAX_IMAGES])
    if not (components := _components(views, rows)):
        return None
    blend = blend_of(components, _weights(tuple(components)), 0, rows)
    return blend.of({name: view.features for name, view in views.items()})


def _components(views: Mapping[str, View], rows: Labels) -> dict[str, ViewComponents]:
    """Of those views in which the rows differ."""
    found = {name: ViewComponents(view, rows) for name, view in views.items()}
    return {name: view for name, view in found.items() if view.axes_DK.size}


def _samples(labels_N: Labels) -> tuple[Labels, Labels]:
    """The rows in which to find principal components, and those on which to score. Usually they are one."""
    random = np.random.RandomState(0)
    shuffled = random.permutation(np.flatnonzero(labels_N != UNLABELLED))
    classes = random.permutation(np.unique(labels_N[shuffled]))
    of_some = shuffled[np.isin(labels_N[shuffled], classes[: MAX_IMAGES // IMAGES_PER_CLASS])]
    scored = shuffled if len(shuffled) <= MAX_IMAGES else of_some
    return np.sort(shuffled[:MAX_IMAGES]), np.sort(scored[:MAX_IMAGES])


def _weights(shares: Shares) -> dict[str, float]:
    return {name: count / len(shares) for name, count in Counter(shares).most_common()}


def keeps_the_class(
    originals_SK: Array, changed_SK: Array, labels_S: Labels, scenes_S: Labels
) -> bool | None:
    """Whether a change to the images, such as mirroring, leaves their labels as predictable as they were.

    The regression learns only the originals, and predicts both kinds with the image's scene left out.
    A small loss is forgiven if a regression that learns both kinds predicts the originals better: animals
    may mostly swim one way, and still be the same animals when turned.
    None if the features tell nothing of the labels, so that no harm could show.
    """
    labels_S, weights_S = np.unique(labels_S, return_inverse=True)[1], 1 / group_sizes(scenes_S)
    both = np.r_[originals_SK, changed_SK], np.tile(labels_S, 2), np.tile(scenes_S, 2)

    def scores(of_changed: float) -> list[_Score]:
        scores_2SC = _left_out_scores(*both, np.r_[(1 - of_changed) * weights_S, of_changed * weights_S])
        return [_score(scores_SC, labels_S, weights_S) for scores_SC in np.split(scores_2SC, 2)]

    before, after = scores(0)
    by_shares_S = np.log(np.bincount(labels_S, weights_S) / weights_S.sum())[labels_S]
    if _lead(before, before._replace(of_images_S=by_shares_S), scenes_S) <= CLEAR_LOSS:
        return None
    information = before.log_likelihood + np.log(labels_S.max() + 1)
    loss = before.log_likelihood - after.log_likelihood
    if loss <= HARMLESS_LOSS * information or _lead(before, after, scenes_S) <= CLEAR_LOSS:
        return True
    is_tolerable = bool(loss <= TOLERABLE_LOSS * information)
    return is_tolerable and _lead(scores(0.5)[0], before, scenes_S) > CLEAR_LOSS


def _left_out_score(features_SK: Array, labels_S: Labels, scenes_S: Labels) -> _Score:
    weights_S = 1 / group_sizes(scenes_S)
    return _score(_left_out_scores(features_SK, labels_S, scenes_S, weights_S), labels_S, weights_S)


def _left_out_scores(features_SK: Array, labels_S: Labels, scenes_S: Labels, weights_S: np.ndarray) -> Array:
    """[S, C], with the largest of a row near one on average."""
    classes = labels_S.max() + 1
    kernel = Kernel.fit(features_SK, classes, np.flatnonzero(weights_S))
    ridge = Ridge(kernel, features_SK, weights_S.astype(np.float32), scenes_S)
    (block,) = ridge.blocks()
    targets_SC = (labels_S[block.rows, None] == np.arange(classes)).astype(np.float32)
    moments_MC = block.moments(targets_SC)
    inverse_M = ridge.inverse(ridge.best_penalty(moments_MC, block, targets_SC))
    scores_SC = block.left_out_scores(
        inverse_M[:, None] * moments_MC, block.influences(inverse_M), targets_SC
    )
    return scores_SC[block.rows.argsort()] / (np.abs(scores_SC).max(1).mean() + 1e-12)


def _score(scores_SC: Array, labels_S: Labels, weights_S: np.ndarray) -> _Score:
    of_images_S = noisy_log_likelihoods(scores_SC, labels_S, weights_S, USUAL_SLOPE)
    means = np.average([of_images_S, scores_SC.argmax(1) == labels_S], axis=1, weights=weights_S)
    return _Score(float(means[0]), of_images_S, float(means[1]))


def _lead(new: _Score, old: _Score, scenes_S: Labels) -> float:
    """In standard errors of the mean over scenes."""
    gains_S = (new.of_images_S - old.of_images_S) / group_sizes(scenes_S)
    gains = np.bincount(scenes_S, gains_S)[np.unique(scenes_S)]
    return float(gains.mean() / (gains.std() / np.sqrt(len(gains)) + 1e-6))
