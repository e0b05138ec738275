"""How far two validation sets overlap, from the sample of one that release 7905b7a put in a version's tag.

The sample is the set's smallest file digests, so any other set can tell which of its own belong in it.
"""

from collections.abc import Iterable

DIGESTS, CHARACTERS = 25, 8


def share_not_in(sample: str, file_digests: Iterable[bytes]) -> float:
    """The estimated share of these files that the sampled set lacks. 1 if there is no telling."""
    theirs = sample.split()
    comparable = {ours for ours in _short(file_digests) if len(theirs) < DIGESTS or ours <= theirs[-1]}
    return len(comparable - set(theirs)) / len(comparable) if comparable else 1


def _short(file_digests: Iterable[bytes]) -> set[str]:
    return {digest.hex()[:CHARACTERS] for digest in file_digests}
