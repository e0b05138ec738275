"""The rows that wait in each of the review's grids. A group of copies counts as one."""

import numpy as np

from coteach.quality.types import Labels
from coteach.review.session import Session

SURE = 0.9


def sure_cases(session: Session) -> Labels:
    """Flagged, with a suggestion that is hardly in doubt. The surest come first."""
    audit = session.audit
    is_sure_N = audit.is_sure_N & (audit.alternatives_N != session.given_N) & (audit.priorities_N <= 1 - SURE)
    is_sure_N &= session.is_open_N & ~session.is_ruled_out_N & ~session.table.is_outlier_N
    rows = _one_of_each_group(session, np.flatnonzero(is_sure_N))
    return rows[np.argsort(audit.priorities_N[rows], kind="stable")]


def junk(session: Session) -> Labels:
    return _one_of_each_group(session, np.flatnonzero(session.seems_junk_N))


def groups_of_copies(session: Session) -> tuple[Labels, int]:
    """The first row of each group with an open image, and how many have conflicting labels. Those lead."""
    clusters_N = session.clusters_N
    copies = np.flatnonzero((clusters_N != np.arange(len(clusters_N))) & ~session.is_val_N)
    is_open_C = session.is_open_N[copies] | session.is_open_N[clusters_N[copies]]
    firsts = np.unique(clusters_N[copies[is_open_C]])
    differing = copies[session.given_N[copies] != session.given_N[clusters_N[copies]]]
    has_conflict_G = np.isin(firsts, clusters_N[differing])
    return firsts[np.argsort(~has_conflict_G, kind="stable")], int(has_conflict_G.sum())


def _one_of_each_group(session: Session, rows: Labels) -> Labels:
    return np.sort(rows[np.unique(session.clusters_N[rows], return_index=True)[1]])
