"""Doing what reviewers ask, if the facts that they saw still stand, and undoing it for the one who did it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from coteach.review.choices import NO_CLASS, RULED_OUT, UNDECIDED, Changes, Choice
from coteach.review.dealing import Dealer
from coteach.review.protocol import Action, Change, Sender
from coteach.review.session import Session


class Outcome(NamedTuple):
    rows: Sequence[int] = ()
    """Those that it changed. The image that was on screen is the first."""
    refusal: str = ""
    """Why some or all of it was not done."""


class Step(NamedTuple):
    """An action that can be undone. One that changed nothing is a skip of `before`'s rows."""

    reviewer: str
    tab: str
    before: Changes
    after: Changes


class Actor:
    def __init__(self, session: Session, dealer: Dealer) -> None:
        self._session, self._dealer = session, dealer
        self._outcomes: dict[str, Outcome] = {}
        self._steps = {f"earlier {number}": step for number, step in enumerate(_steps_in_the_file(session))}

    def do(self, sender: Sender, action: Action) -> Outcome:
        if action.key not in self._outcomes:
            is_valid = all(self._is_valid(change, action) for change in action.changes)
            refusal = Outcome(refusal="Not saved: that image or class is not open in this review.")
            self._outcomes[action.key] = self._do(sender, action) if is_valid else refusal
        return self._outcomes[action.key]

    def _is_valid(self, change: Change, action: Action) -> bool:
        session, row = self._session, change.row
        if session.ids[row : row + 1] != [change.id] or max(change.label, change.shown) >= len(
            session.classes
        ):
            return False
        return not (session.is_val_N if action.kind == "separate" else session.is_trusted_N)[row]

    def _do(self, sender: Sender, action: Action) -> Outcome:
        session, rows = self._session, [change.row for change in action.changes]
        now, refusals = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"), list[str]()
        match action.kind:
            case "undo":
                return self._undo(sender, self._step_to_undo(sender, action))
            case "unskip":
                self._dealer.skipped[sender.reviewer].clear()
                return Outcome()
            case "skip":
                self._dealer.skipped[sender.reviewer].update(rows)
                self._steps[action.key] = Step(sender.reviewer, sender.tab, dict.fromkeys(rows), {})
                return Outcome(rows)
            case "separate":
                refusals = [
                    self._news_of(x.row) for x in action.changes if session.states_N[x.row] != x.replaces
                ]
                before = {} if refusals else session.separate(rows, sender.reviewer, now)
            case "decide":
                choices: dict[int, Choice | None] = {}
                for x in action.changes:
                    if refusal := self._objection(sender, x):
                        refusals.append(refusal)
                    elif session.states_N[x.row] != x.label or (
                        x.row in session.choices and not session.has_own_word(x.row)
                    ):
                        made = Choice(x.label, x.shown, x.chosen_by, reviewer=sender.reviewer, time=now)
                        choices[x.row] = None if x.label == UNDECIDED else made
                before = session.decide(choices) if choices else {}
        before = {row: before[row] for row in rows if row in before} | before
        if before:
            after = {row: session.choices.get(row) for row in before}
            self._steps[action.key] = Step(sender.reviewer, sender.tab, before, after)
        return Outcome(list(before), _joined("Not saved", refusals))

    def _objection(self, sender: Sender, change: Change) -> str:
        choice = self._session.choices.get(change.row)
        if self._session.states_N[change.row] not in (change.replaces, change.label):
            return self._news_of(change.row)
        if change.label == UNDECIDED and choice and choice.reviewer not in ("", sender.reviewer):
            return f"only {choice.reviewer} can take back their decision on {change.id}"
        return ""

    def _undo(self, sender: Sender, key: str) -> Outcome:
        step = self._steps.get(key)
        if not step or (step.tab != sender.tab and step.reviewer != sender.reviewer):
            return Outcome(refusal="There is nothing of yours to undo.")
        moved_on = [row for row, choice in step.after.items() if self._session.choices.get(row) != choice]
        if standing := {row: step.before[row] for row in step.after if row not in moved_on}:
            self._session.restore(standing)
        del self._steps[key]
        self._dealer.skipped[step.reviewer] -= step.before.keys()
        rows = [row for row in step.before if row not in moved_on]
        return Outcome(rows, _joined("Not undone", list(map(self._news_of, moved_on))))

    def _step_to_undo(self, sender: Sender, action: Action) -> str:
        """A step belongs to its tab while that is open, and then to any tab of its reviewer."""
        if action.undoes in self._outcomes:
            return action.undoes
        open_tabs = self._dealer.others(sender.tab)
        for key, step in reversed(self._steps.items()):
            is_own = step.tab == sender.tab or (
                step.reviewer == sender.reviewer and step.tab not in open_tabs
            )
            # An earlier server knew the key. The step is then known by what it did.
            is_meant = all((made := step.after.get(x.row)) and made.label == x.label for x in action.changes)
            if is_own and is_meant and (action.changes or not action.undoes):
                return key
        return ""

    def _news_of(self, row: int) -> str:
        session = self._session
        if (state := int(session.states_N[row])) == UNDECIDED:
            return f"the decision on {session.ids[row]} has been taken back since"
        words = {NO_CLASS: "decided that it has no class", RULED_OUT: "ruled out its suggestion"}
        deed = words.get(state) or f"decided that it is {session.classes[state]}"
        return f"{session.choices[row].reviewer or 'somebody'} has since seen {session.ids[row]}, and {deed}"


def _joined(start: str, reasons: list[str]) -> str:
    more = f" {len(reasons) - 1:,} more have changed too." * (len(reasons) > 1)
    return f"{start}: {reasons[0]}.{more}" if reasons else ""


def _steps_in_the_file(session: Session) -> list[Step]:
    """It has no history, so undoing one of these leaves its images undecided."""
    steps = []
    for (reviewer, time), pairs in groupby(session.choices.items(), lambda x: (x[1].reviewer, x[1].time)):
        after = dict(reversed(list(pairs)))
        before = {row: None if x.label == UNDECIDED else x.taken_back() for row, x in after.items()}
        steps += [Step(reviewer, "", before, after)] * bool(time)
    return steps
