"""One run at a time moves a model's aliases. MLflow has no lock or compare-and-swap, so this is one in tags.

A version that wants the lock tags the model with its number, and has the lock once it sees no other such
tag. Where two meet, the higher number takes its tag back and waits.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

TAG = "coteach_lock_"
# The lock is held for two requests. A tag that stays so long is that of a driver which was killed.
SECONDS_UNTIL_ABANDONED = 45.0
SECONDS_BETWEEN_LOOKS = 0.2


@contextmanager
def alias_lock(client: MlflowClient, name: str, version: int) -> Iterator[None]:
    first_seen: dict[str, float] = {}

    def rivals() -> list[int]:
        tags = client.get_registered_model(name).tags
        claims = {int(key.removeprefix(TAG)): token for key, token in tags.items() if key.startswith(TAG)}
        claims.pop(version, None)
        for number, token in list(claims.items()):
            if time.monotonic() - first_seen.setdefault(token, time.monotonic()) > SECONDS_UNTIL_ABANDONED:
                withdraw(number)
                del claims[number]
        return list(claims)

    def withdraw(number: int) -> None:
        with suppress(MlflowException):  # Some registries object if it is gone already.
            client.delete_registered_model_tag(name, f"{TAG}{number}")

    try:
        while True:
            client.set_registered_model_tag(name, f"{TAG}{version}", uuid.uuid4().hex)
            if not (others := rivals()):
                break
            if min(others) < version:
                withdraw(version)
                while min(rivals(), default=version) < version:
                    time.sleep(SECONDS_BETWEEN_LOOKS)
            time.sleep(SECONDS_BETWEEN_LOOKS)
        yield
    finally:
        withdraw(version)
