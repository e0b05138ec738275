"""The review's HTTP server. It listens on loopback, and every route lies below a secret token.

Another site in the same browser cannot know the token, and is also refused by its Host and Origin.
"""

import json
import re
import secrets
import shlex
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from pydantic import ValidationError

from coteach.auditing import locations
from coteach.core.errors import InputError, RunError
from coteach.core.files import digest
from coteach.core.terminal import Terminal
from coteach.report.pages import templates
from coteach.review import cleaning
from coteach.review.desk import Desk
from coteach.review.opening import OpenReview
from coteach.review.protocol import MAX_NAME_LENGTH, GridRequest, Sender, Sync

OWN_HOSTS = r"(127\.0\.0\.1|localhost)(:\d+)?"  # Any port, as an SSH tunnel may have another.
USUAL_PORTS = range(20_000, 30_000)
NUMBER = "[0-9]{1,9}"
MAX_REQUEST_BYTES = 8 << 20
SIDES = {"image": 1600, "thumbnail": 256}
HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Answer = tuple[str, bytes]
"""A media type and a body."""


class ReviewServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Cannot listen on port {port}: {error.strerror}. Leave --port out.") from None
        self.token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token}/"
        self.desk: Desk | None = None

    def attach(
        self, review: OpenReview, terminal: Terminal, check_claim: Callable[[], None] = lambda: None
    ) -> None:
        self.desk = Desk(review, terminal, check_claim)
        if self.desk.refitter:
            self.desk.refitter.start()

    def server_close(self) -> None:
        super().server_close()
        if (desk := getattr(self, "desk", None)) and desk.refitter:
            desk.refitter.stop()


def server_for(folder: str, port: int) -> ReviewServer:
    """With no port, the folder's usual one if that is free. A tunnel, and what a browser keeps, then last."""
    with suppress(InputError):
        return ReviewServer(port or USUAL_PORTS[int(digest(folder), 16) % len(USUAL_PORTS)])
    return ReviewServer(port)


def _get(desk: Desk, route: list[str]) -> Answer | None:
    review = desk.review
    match route:
        case [kind, row] if (
            kind in SIDES and re.fullmatch(NUMBER, row) and int(row) < len(review.session.ids)
        ):
            return review.images.file(int(row), SIDES[kind])
        case [""]:
            return "text/html; charset=utf-8", _page(review).encode()
        case ["cleaned.csv"]:
            with desk.lock:
                return "text/csv", cleaning.cleaned_csv(review)
    return None


def _post(desk: Desk, route: list[str], body: bytes) -> Answer | None:
    match route:
        case ["sync"]:
            return _json(desk.sync(Sync.model_validate_json(body)))
        case ["grid"]:
            return _json(desk.grid(GridRequest.model_validate_json(body)))
        case ["leave"]:
            return _json(desk.leave(Sender.model_validate_json(body)))
    return None


def _page(review: OpenReview) -> str:
    session, template = review.session, templates().get_template("review.html")
    return template.render(
        name=locations.model_name(session.work.config),
        # What a browser has kept unsaved holds only for the same folder, images and classes.
        data={
            "classes": session.classes,
            "review": digest(ascii((review.folder.path, session.classes, session.ids))),
        },
        file=str(review.folder.decisions),
        folder=shlex.quote(str(review.folder.path)),
        has_files=review.has_files,
        cleaning=review.cleaning_command,
        learns=review.has_a_teacher,
        longest_name=MAX_NAME_LENGTH,
    )


def _json(value: object) -> Answer:
    return "application/json", json.dumps(value).encode()


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        self._answer(_get)

    def do_POST(self) -> None:
        self._answer(lambda desk, route: _post(desk, route, self._body()))

    def handle(self) -> None:
        with suppress(ConnectionError):  # The page has moved on.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """It would print the token, and a line for every image."""

    def _answer(self, answer: Callable[[Desk, list[str]], Answer | None]) -> None:
        token, *route = self.path.partition("?")[0].removeprefix("/").split("/")
        host, origin = self.headers.get("Host", ""), self.headers.get("Origin")
        is_ours = re.fullmatch(OWN_HOSTS, host) and origin in (None, f"http://{host}")
        if not (is_ours and secrets.compare_digest(token.encode(), self.server.token.encode())):
            return self._refuse(HTTPStatus.FORBIDDEN, "Open the address that `coteach review` has printed.")
        try:
            found = self.server.desk and answer(self.server.desk, route)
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
        self.send_response(status)
        for header in (headers | {"Connection": "close"} if self.close_connection else headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
