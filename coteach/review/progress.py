"""How far a review has come, and what to do next, in the words that the page and the terminal share."""

from typing import NamedTuple

import numpy as np

from coteach.data.decisions import PRIORITY, RANDOM
from coteach.quality.statements import as_percent, counted
from coteach.review import worklists
from coteach.review.opening import OpenReview

RECENT_REVIEWS, REVIEWS_TO_JUDGE_BY, PAYING_SHARE = 50, 20, 0.2


class Figure(NamedTuple):
    value: str
    meaning: str


class Progress(NamedTuple):
    counts: dict[str, int]
    """What is left in each of the page's views."""
    figures: list[Figure]
    next_view: str
    advice: str


def progress_of(review: OpenReview) -> Progress:
    session, decided = review.session, review.session.decided
    recent = [(row, x) for row, x in decided.items() if x.chosen_by == PRIORITY][-RECENT_REVIEWS:]
    corrected = sum(not x.label == x.shown == session.given_N[row] for row, x in recent)
    changed = sum(x.label != int(session.given_N[row]) for row, x in decided.items())
    suspects = int(np.sum(session.audit.is_flagged_N & session.is_open_N & ~session.seems_junk_N))
    groups, conflicts = worklists.groups_of_copies(session)
    counts = {
        "sure": len(worklists.sure_cases(session)),
        "junk": int(session.seems_junk_N.sum()),
        "copies": int(np.isin(session.clusters_N, groups).sum()) - len(groups),
        "decided": len(decided),
    }
    figures = [
        Figure(f"{len(decided):,}", f"decided, with {counted(changed, 'label')} changed"),
        Figure(f"{suspects:,}", f"undecided {'label looks' if suspects == 1 else 'labels look'} wrong"),
        _noise(review, sum(x.chosen_by == RANDOM for x in decided.values())),
    ]
    if recent:
        figures.append(
            Figure(f"{corrected} of {len(recent)}", "recent reviews corrected the label or the suggestion")
        )

    is_paying = len(recent) < REVIEWS_TO_JUDGE_BY or corrected >= PAYING_SHARE * len(recent)
    ruled_out, has_queue = (
        int(session.is_ruled_out_N.sum()),
        (session.is_open_N & ~session.seems_junk_N).any(),
    )
    next_steps = [
        (
            ruled_out,
            "queue",
            f"In the queue, say the class of the {counted(ruled_out, 'image')} that you unticked.",
        ),
        (is_paying and has_queue, "queue", "Go through the queue, where a review does most."),
        (counts["sure"], "sure", f"Look over the {counted(counts['sure'], 'sure case')}."),
        (counts["junk"], "junk", f"Look over the {counted(counts['junk'], 'image')} of no class."),
        (conflicts, "copies", f"Settle the {counted(conflicts, 'group')} of copies with conflicting labels."),
    ]
    rest = f" Of the undecided labels, {suspects:,} still look wrong." * bool(suspects)
    last = "finish", f"Use the result: more review would correct little.{rest}"
    view, advice = next(((view, advice) for is_due, view, advice in next_steps if is_due), last)
    return Progress(counts, figures, view, advice)


def _noise(review: OpenReview, random: int) -> Figure:
    """The audit's, as in the report, until there are enough random reviews to tell more."""
    if random < REVIEWS_TO_JUDGE_BY and review.audited_noise:
        interval, source = review.audited_noise, "the audit"
    else:
        interval, source = review.session.noise_rate(), counted(random, "random review")
    return Figure(
        "{} ({} to {})".format(*map(as_percent, interval)), f"of the labels were wrong, by {source}"
    )
