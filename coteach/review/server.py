"""The review's HTTP server. It listens on loopback, and every route lies below a secret token.

Another site in the same browser cannot know the token, and is also refused by its Host and Origin.
"""

import json
import re
import secrets
import shlex
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from coteach.auditing import locations
from coteach.core.errors import InputError, RunError
from coteach.core.terminal import Terminal
from coteach.report.pages import templates
from coteach.review import exports
from coteach.review.opening import OpenReview
from coteach.review.refitting import Refitter
from coteach.review.session import NO_CLASS, Choice
from coteach.review.views import Views

OWN_HOSTS = r"(127\.0\.0\.1|localhost)(:\d+)?"  # Any port, as an SSH tunnel may have another.
NUMBER = "[0-9]{1,9}"
MAX_REQUEST_BYTES, TASKS = 8 << 20, 1000
SIDES = {"image": 1600, "thumbnail": 256}
HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Answer = tuple[str, bytes]
"""A media type and a body."""


class Change(BaseModel, extra="forbid"):
    row: int = Field(ge=0)
    label: int | None = Field(default=None, ge=NO_CLASS, description="None leaves the image undecided.")
    shown: int = Field(default=NO_CLASS, ge=NO_CLASS)
    chosen_by: Literal["random", "priority", "hand", "bulk", "copy", "report"] = "hand"
    replaces: int | None = Field(default=None, description="An undo leaves a row that has changed since.")


class Request(BaseModel, extra="forbid"):
    changes: list[Change]


class ReviewServer(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Cannot listen on port {port}: {error.strerror}. Leave --port out.") from None
        self.token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}/"
        self._lock = threading.Lock()
        self.refitter: Refitter | None = None

    def attach(
        self, review: OpenReview, terminal: Terminal, check_claim: Callable[[], None] = lambda: None
    ) -> None:
        self._review = review
        self._session = review.session
        self._views = Views(review)
        self._check_claim = check_claim
        if review.has_a_teacher:
            self.refitter = Refitter(review.session, self._lock, terminal)
            self.refitter.start()

    def server_close(self) -> None:
        super().server_close()
        if refitter := getattr(self, "refitter", None):
            refitter.stop()

    def get(self, route: list[str]) -> Answer | None:
        match route:
            case [kind, row] if (
                kind in SIDES and re.fullmatch(NUMBER, row) and int(row) < len(self._session.ids)
            ):
                return self._review.images.file(int(row), SIDES[kind])
            case [""]:
                return "text/html; charset=utf-8", self._page().encode()
        with self._lock:
            match route:
                case ["state"]:
                    return _json(self._state())
                case ["sure" | "junk" | "copies" | "decided" as view, page] if re.fullmatch(NUMBER, page):
                    return _json(self._views.page(view, int(page)))
                case ["cleaned.csv"]:
                    return "text/csv", exports.cleaned_csv(self._review)
                case ["tasks.json"]:
                    return "application/json", exports.label_studio_tasks(self._review, TASKS)
        return None

    def post(self, route: list[str], body: bytes) -> Answer | None:
        """`restore` undoes what the other routes' answers name."""
        session, changes = self._session, Request.model_validate_json(body).changes
        for change in changes:
            is_known = change.row < len(session.ids) and max(change.label or 0, change.shown) < len(
                session.classes
            )
            if not is_known or session.is_trusted_N[change.row]:
                raise InputError("That image or class is not one of this review.")
        choices = {x.row: None if x.label is None else Choice(x.label, x.shown, x.chosen_by) for x in changes}
        with self._lock:
            self._check_claim()
            match route:
                case ["decide"]:
                    before = session.decide(choices)
                case ["restore"]:
                    session.is_skipped_N[list(choices)] = False
                    moved_on = {x.row for x in changes if x.replaces not in (None, session.decided_N[x.row])}
                    before = session.restore({row: x for row, x in choices.items() if row not in moved_on})
                case ["skip"]:
                    session.is_skipped_N[list(choices)] = True
                    before = {row: session.choices.get(row) for row in choices}
                case ["unskip"]:
                    session.is_skipped_N[:], before = False, {}
                case _:
                    return None
            undo = [
                {"row": row, "replaces": int(session.decided_N[row]), **(choice._asdict() if choice else {})}
                for row, choice in before.items()
            ]
            items = [self._views.item(row) for row in list(choices)[:1]]
            return _json(self._state() | {"undo": undo, "changed": items})

    def _state(self) -> dict[str, Any]:
        refitter = self.refitter
        return self._views.state() | {
            "learnt": refitter and refitter.learnt,
            "problem": refitter and refitter.problem,
        }

    def _page(self) -> str:
        review, session = self._review, self._session
        commands = {name: review.command(name) for name in ("run", "audit")}
        return (
            templates()
            .get_template("review.html")
            .render(
                name=locations.model_name(session.work.config),
                data={"classes": session.classes},
                commands=commands,
                file=str(review.folder.decisions),
                folder=shlex.quote(str(review.folder.path)),
                has_files=not any(source.holds_its_images for source in review.dataset.sources.values())
                and bool(session.work.config.data.train),
            )
        )


def _json(value: object) -> Answer:
    return "application/json", json.dumps(value).encode()


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        self._answer(self.server.get)

    def do_POST(self) -> None:
        self._answer(lambda route: self.server.post(route, self._body()))

    def log_message(self, format: str, *args: Any) -> None:
        """It would print the token, and a line for every image."""

    def _answer(self, answer: Callable[[list[str]], Answer | None]) -> None:
        token, *route = self.path.partition("?")[0].removeprefix("/").split("/")
        host, origin = self.headers.get("Host", ""), self.headers.get("Origin")
        is_ours = re.fullmatch(OWN_HOSTS, host) and origin in (None, f"http://{host}")
        if not (is_ours and secrets.compare_digest(token.encode(), self.server.token.encode())):
            return self._refuse(HTTPStatus.FORBIDDEN, "Open the address that `coteach review` has printed.")
        try:
            found = answer(route)
        except (InputError, ValidationError) as error:
            return self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except (OSError, RunError) as error:
            return self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        return (
            self._send(HTTPStatus.OK, *found)
            if found
            else self._refuse(HTTPStatus.NOT_FOUND, "No such page.")
        )

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        if not (re.fullmatch(NUMBER, length) and int(length) <= MAX_REQUEST_BYTES):
            raise InputError(f"A request needs a length, of at most {MAX_REQUEST_BYTES:,} bytes.")
        return self.rfile.read(int(length))

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self.close_connection = True  # Its body may be unread.
        self._send(status, "text/plain; charset=utf-8", reason.encode(errors="replace"))

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        caching = "private, max-age=600" if kind.startswith("image/") else "no-store"
        headers = HEADERS | {"Content-Type": kind, "Content-Length": str(len(body)), "Cache-Control": caching}
        with suppress(ConnectionError):  # The page has moved on.
            self.send_response(status)
            for header in (headers | {"Connection": "close"} if self.close_connection else headers).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)
