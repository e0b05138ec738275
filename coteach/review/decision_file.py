"""A review's decisions, kept as a corrections file that is whole at every moment."""

from collections.abc import Callable, Mapping

from coteach.core.errors import InputError
from coteach.core.files import write_atomically
from coteach.core.places import place_of
from coteach.core.spreadsheet import as_line
from coteach.core.storage import Location
from coteach.data.decisions import ALL_COLUMNS, OPTIONS, Decision, read_decisions
from coteach.data.readers.tables import open_table
from coteach.data.source import Source


class DecisionFile:
    def __init__(self, path: Location, train: Source, warn: Callable[[str], None]) -> None:
        self.path, self._train, self._warn = path, train, warn
        self.by_id: dict[str, Decision] = {}
        """Oldest first. It also keeps those about images that are gone."""
        self._lines: dict[str, str] = {}
        self._content = b""
        self.reread()

    def reread(self) -> bool:
        """Whether somebody else has changed the file, as by editing it."""
        if (content := self.path.read_bytes() if self.path.exists() else b"") == self._content:
            return False
        decisions = read_decisions(place_of(str(self.path)), self._train, self._warn) if content else []
        if content and set(open_table(place_of(str(self.path)), OPTIONS).header) - {*ALL_COLUMNS, ""}:
            raise InputError(
                f"The review keeps its decisions in {self.path}, and would lose that file's own columns. "
                "Give yours another name."
            )
        self.by_id, self._content = {decision.id: decision for decision in decisions}, content
        self._lines = {id: decision.as_line() for id, decision in self.by_id.items()}
        return True

    def change(self, changes: Mapping[str, Decision | None]) -> None:
        """None takes a decision back. If writing fails, nothing has changed."""
        lines = {id: line for id, line in self._lines.items() if id not in changes}
        made = {id: decision for id, decision in changes.items() if decision}
        lines |= {id: decision.as_line() for id, decision in made.items()}
        # Without the byte order mark, Excel garbles names that are not ASCII.
        content = "\r\n".join(["\ufeff" + as_line(ALL_COLUMNS), *lines.values(), ""]).encode()
        write_atomically(self.path, content)
        for id in changes:
            self.by_id.pop(id, None)
        self.by_id |= made
        self._lines, self._content = lines, content
