"""The typical looks of each class: the centres of k-means among its images' directions.

Suffixes give shapes: N images, B of a block, P prototypes, E components.
"""

from typing import NamedTuple

import numpy as np

from coteach.quality.kernel import Array, of_unit_length
from coteach.quality.neighbours import blocks_of
from coteach.quality.types import Labels

IMAGES_PER_PROTOTYPE, MAX_PROTOTYPES_PER_CLASS, MAX_PROTOTYPES, K_MEANS_ROUNDS = 10, 24, 2400, 4


class Prototypes(NamedTuple):
    sums_PE: Array
    """Of each one's images."""
    owners_N: Labels
    """The prototype of which each image is a part, or -1."""

    @property
    def centres_PE(self) -> Array:
        return of_unit_length(self.sums_PE)

    def nearest_cosines(self, directions_NE: Array) -> Array:
        """Each image is taken out of its own prototype, or those that make one would seem far nearer."""
        cosines_N, centres_EP = np.empty(len(directions_NE), np.float32), self.centres_PE.T
        for at in blocks_of(len(directions_NE)):
            cosines_BP, inside = directions_NE[at] @ centres_EP, np.flatnonzero(self.owners_N[at] >= 0)
            owners, own_BE = self.owners_N[at][inside], directions_NE[at][inside]
            cosines_BP[inside, owners] = np.einsum(
                "be,be->b", of_unit_length(self.sums_PE[owners] - own_BE), own_BE
            )
            cosines_N[at] = cosines_BP.max(1)
        return cosines_N


def find_prototypes(directions_NE: Array, labels_N: Labels, rows: Labels) -> Prototypes:
    """By k-means within each class of these rows, since a class can have several looks."""
    rows = np.random.RandomState(0).permutation(rows)
    rows = rows[np.argsort(labels_N[rows], kind="stable")]
    by_class = np.split(rows, np.flatnonzero(np.diff(labels_N[rows])) + 1)
    most = int(np.clip(MAX_PROTOTYPES // len(by_class), 1, MAX_PROTOTYPES_PER_CLASS))
    sums, owners_N = list[Array](), np.full(len(labels_N), -1)
    for members in by_class:
        members_NE = directions_NE[used := members[: 10 * IMAGES_PER_PROTOTYPE * most]]
        sums_PE = members_NE[: np.clip(len(members) // IMAGES_PER_PROTOTYPE, 1, most)]
        for _ in range(K_MEANS_ROUNDS):
            nearest_N = (members_NE @ of_unit_length(sums_PE).T).argmax(1)
            sums_PE = (nearest_N == np.arange(len(sums_PE))[:, None]) @ members_NE
        owners_N[used] = len(sums) + nearest_N
        sums.extend(sums_PE)
    return Prototypes(np.array(sums), owners_N)
