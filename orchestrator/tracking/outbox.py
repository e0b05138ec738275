"""Sending to MLflow from a thread, in order: training never waits for it, and an outage loses nothing."""

import logging
import re
import threading
import time
from collections.abc import Callable, Hashable
from typing import TypeVar

from mlflow.exceptions import MlflowException, RestException
from sqlalchemy.exc import SQLAlchemyError

from coteach.core.errors import RunError, root_cause
from coteach.core.mlflow_uris import without_credentials

Result = TypeVar("Result")

SECONDS_BETWEEN_SENDS = 2.0
# Where the run cannot go on without MLflow, it waits this long for it.
PATIENCE_SECONDS = 600.0
# An answer in JSON loses its HTTP status, and has one of MLflow's codes instead.
PASSING_CODES = {
    "ABORTED",
    "DEADLINE_EXCEEDED",
    "IO_ERROR",
    "REQUEST_LIMIT_EXCEEDED",
    "RESOURCE_CONFLICT",
    "RESOURCE_EXHAUSTED",
    "SERVICE_UNDER_MAINTENANCE",
    "TEMPORARILY_UNAVAILABLE",
}
# Of the statuses that blame the request, these are the two that a later try can outlive.
REQUEST_TIMEOUT, TOO_MANY_REQUESTS = 408, 429
# Whose errors are the store's, and no fault of ours. MLflow loads the cloud clients on demand.
STORE_PACKAGES = ("azure", "boto3", "botocore", "databricks", "google", "mlflow", "sqlalchemy")
UNREACHABLE = ("ConnectionError", "HTTPClientError")  # botocore's, which are no OSError.


def may_pass(error: Exception) -> bool:
    """Whether the same request could succeed later."""
    if isinstance(error.__cause__, SQLAlchemyError):  # MLflow calls a full disk, say, a bad request.
        return True
    if status := _http_status(error):
        return status >= 500 or status in (REQUEST_TIMEOUT, TOO_MANY_REQUESTS)
    if isinstance(error, MlflowException):
        if error.error_code != "INTERNAL_ERROR":
            return error.error_code in PASSING_CODES
        # That is also the code of what the client itself refuses. Only the text is left of a download's
        # error.
        cause = error.__cause__ or error.__context__
        is_cut_off = isinstance(cause, Exception) and may_pass(cause)
        return isinstance(error, RestException) or is_cut_off or any(x in str(error) for x in UNREACHABLE)
    is_unreachable = any(kind.__name__ in UNREACHABLE for kind in type(error).__mro__)
    return is_unreachable or isinstance(error, OSError | SQLAlchemyError)


def _http_status(error: BaseException | None) -> int | None:
    """That of the answer which caused this error, if it is known."""
    while error:
        response = getattr(error, "response", None)
        if isinstance(response, dict):  # botocore's
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if status := getattr(response, "status_code", None):
            return status
        # MLflow keeps it only in the text.
        if found := re.search(
            r"(?:failed with error code|too many) (\d{3})\b|\b(\d{3}) Client Error", str(error)
        ):
            return int(found[1] or found[2])
        error = error.__cause__ or error.__context__
    return None


def _is_the_stores(error: Exception) -> bool:
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in STORE_PACKAGES


class Outbox:
    """A message is a function that may be called again after it failed part of the way."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._messages: dict[Hashable, Callable[[], object]] = {}
        self._changed = threading.Condition()
        self._outage: str | None = None
        self._is_urgent = self._is_sending = False

    def post(self, message: Callable[[], object], key: Hashable = None) -> None:
        """It takes the place of a waiting message with the same key."""
        with self._changed:
            self._messages[key or object()] = message
            if not self._is_sending:
                self._is_sending = True
                threading.Thread(target=self._send_all, daemon=True).start()

    def flush(self, seconds: float) -> bool:
        """Whether all was sent in this time."""
        with self._changed:
            self._is_urgent = True
            self._changed.notify_all()
            try:
                return self._changed.wait_for(lambda: not self._messages, seconds)
            finally:
                self._is_urgent = False

    def discard(self) -> None:
        with self._changed:
            self._messages.clear()

    def insist(self, request: Callable[[], Result]) -> Result:
        """Send all that waits, and then make a request whose answer is needed, through any outage."""
        gives_up = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < gives_up and self.flush(gives_up - time.monotonic()):
            try:
                result = request()
            except Exception as error:
                if not _is_the_stores(error):
                    raise
                if not may_pass(error):
                    raise RunError(
                        f"MLflow refused a request ({_cause(error)}). "
                        "Nothing is lost: once that is mended, the same command continues the run."
                    ) from None
                self._note_outage(error)
                time.sleep(SECONDS_BETWEEN_SENDS)
            else:
                self._outage = None
                return result
        raise RunError(
            f"MLflow has been out of reach for {PATIENCE_SECONDS / 60:g} minutes ({self._outage}). "
            "Nothing is lost: the same command continues the run."
        )

    def _send_all(self) -> None:
        with self._changed:  # More may gather in the meantime, and go in one request.
            self._changed.wait_for(lambda: self._is_urgent, SECONDS_BETWEEN_SENDS)
        while True:
            with self._changed:
                if not self._messages:
                    self._is_sending = False
                    self._changed.notify_all()
                    return
                key, message = next(iter(self._messages.items()))
            if not self._send(message):
                time.sleep(SECONDS_BETWEEN_SENDS)
                continue
            with self._changed:
                if self._messages.get(key) is message:
                    del self._messages[key]

    def _send(self, message: Callable[[], object]) -> bool:
        try:
            message()
        except Exception as error:
            if may_pass(error):
                self._note_outage(error)
                return False
            # Such as for a run that somebody has deleted. The ledger has it all, so training goes on.
            logging.getLogger(__name__).warning("MLflow refused a request: %s", _cause(error))
        self._outage = None
        return True

    def _note_outage(self, error: Exception) -> None:
        if not self._outage:
            self._warn(f"MLflow is out of reach, so its records wait until it is back ({_cause(error)}).")
        self._outage = _cause(error)


def _cause(error: Exception) -> str:
    return without_credentials(root_cause(error))[:300]
