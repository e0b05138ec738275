"""What has been said about one image, in a review's numbers, and as a row of its file."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from coteach.data import decisions
from coteach.data.decisions import BY_HAND, UNTICKED, Decision

NO_CLASS, UNDECIDED, RULED_OUT = -1, -2, -3
"""With the classes' numbers, the states of an image. What is `RULED_OUT` is the suggestion that was shown."""


class Choice(NamedTuple):
    label: int
    shown: int = NO_CLASS
    """The suggestion that the first reviewer saw."""
    chosen_by: str = ""
    is_not_a_copy: bool = False
    reviewer: str = ""
    time: str = ""

    @property
    def is_final(self) -> bool:
        return self.label >= NO_CLASS

    def taken_back(self) -> "Choice | None":
        """What else was said of the image stays: that it is no copy, or that its suggestion was ruled out."""
        if self.chosen_by == UNTICKED and self.label != self.shown:
            return self._replace(label=RULED_OUT, chosen_by=BY_HAND)
        return self._replace(label=UNDECIDED, shown=NO_CLASS, chosen_by="") if self.is_not_a_copy else None

    def as_decision(self, id: str, given: int, classes: Sequence[str]) -> Decision:
        shown = "" if self.shown == NO_CLASS else classes[self.shown]
        words = {NO_CLASS: decisions.NO_CLASS, UNDECIDED: "", RULED_OUT: decisions.RULED_OUT}
        word = words.get(
            self.label, decisions.REJECT if self.label == given != self.shown else decisions.ACCEPT
        )
        label = classes[self.label] if word == decisions.ACCEPT else shown if self.label == RULED_OUT else ""
        more = self.chosen_by, self.is_not_a_copy, self.reviewer, self.time
        return Decision(id, classes[given], word, label or None, shown, *more)

    @classmethod
    def of(cls, decision: Decision, given: str, numbers: Mapping[str, int]) -> "Choice | None":
        """None if it is about a label or a class that the data no longer has."""
        states = {decisions.NO_CLASS: NO_CLASS, "": UNDECIDED, decisions.RULED_OUT: RULED_OUT}
        is_outdated = decision.is_final and given not in (decision.given or given, decision.label)
        if is_outdated or (decision.label or given) not in numbers:
            return None
        shown = decision.label if decision.word == decisions.RULED_OUT else decision.shown
        return cls(
            states.get(decision.word, numbers[decision.label or given]),
            numbers.get(shown or "", NO_CLASS),
            decision.chosen_by or BY_HAND,
            decision.is_not_a_copy,
            decision.reviewer,
            decision.time,
        )


Changes = Mapping[int, Choice | None]
"""By row. None is an image of which nothing has been said."""
