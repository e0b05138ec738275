"""Which image a reviewer sees next: mostly the one of the highest priority, and now and then a random one.

The random ones follow one fixed shuffle of all images. Its start is then a fair sample, even where an
image in it had come up by priority before.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from coteach.quality.types import Labels, Mask

ENOUGH_RANDOM, LATER_RANDOM_SHARE = 100, 0.05


def early_random_share(has_trusted_set: bool) -> float:
    return 0.2 if has_trusted_set else 0.5


def next_rows(
    by_priority: Labels,
    shuffled: Labels,
    is_open_N: Mask,
    done: tuple[int, int],
    early_share: float,
    count: int,
) -> list[tuple[int, bool]]:
    """Each with whether it is random. `done` counts the reviews so far, and the random ones among them."""
    (reviews, random), queue = done, dict[int, bool]()
    waiting = {
        is_random: iter(order[is_open_N[order]][: 2 * count].tolist())
        for is_random, order in ((False, by_priority), (True, shuffled))
    }
    while len(queue) < count:
        is_random = random + 1 <= _random_reviews_due(reviews + 1, early_share)
        options = (
            (row, kind) for kind in (is_random, not is_random) for row in waiting[kind] if row not in queue
        )
        if not (chosen := next(options, None)):
            break
        queue[chosen[0]] = chosen[1]
        reviews, random = reviews + 1, random + chosen[1]
    return list(queue.items())


def _random_reviews_due(reviews: int, early_share: float) -> float:
    early = early_share * reviews + 1e-9
    return (
        min(early, ENOUGH_RANDOM + LATER_RANDOM_SHARE * (reviews - ENOUGH_RANDOM / max(early_share, 1e-9)))
        if early > ENOUGH_RANDOM
        else early
    )


def shuffled_by_id(ids: Iterable[str]) -> Labels:
    """A random order of rows, in which two images always come the same way round."""
    digests = b"".join(hashlib.sha256(id.encode()).digest()[:8] for id in ids)
    return np.argsort(np.frombuffer(digests, np.uint64), kind="stable")


def passed_by_the_shuffle(shuffled: Labels, is_reviewed_N: Mask, is_random_N: Mask) -> Labels:
    """The reviewed rows up to the last random one, if the random reviews followed this order.

    A later round passes over those that an earlier one chose. Without them the sample would be too easy.
    """
    start = shuffled[: np.flatnonzero(is_random_N[shuffled]).max(initial=-1) + 1]
    return start[is_reviewed_N[start]] if is_reviewed_N[start].sum() > 0.75 * len(start) else start[:0]
