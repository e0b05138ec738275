"""Every change of a model's champion, as tags of the registered model, which MLflow's own page shows."""

import getpass
import re
from contextlib import suppress
from datetime import UTC, datetime

from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from pydantic import BaseModel

CHAMPION = "champion"
KEY = "champion_from_%Y%m%d_%H%M%S_%f"
VALUE = re.compile(
    r"v(?P<version>\d+)(?: after v(?P<previous>\d+))?, by (?P<by>[^:]*): (?P<reason>.*)", re.DOTALL
)
A_RUN = "its run"
# Unity Catalog allows a tag 1,000 characters.
LONGEST_REASON = 800


class Change(BaseModel):
    at: datetime
    version: int
    previous: int | None
    by: str
    """`its run`, or the account that promoted it."""
    reason: str


def history_of(model: RegisteredModel) -> list[Change]:
    """The oldest first."""
    changes = []
    for key, value in sorted(model.tags.items()):
        with suppress(ValueError):
            if found := VALUE.fullmatch(value):
                at = datetime.strptime(key, KEY).replace(tzinfo=UTC)
                changes.append(Change.model_validate(found.groupdict() | {"at": at}))
    return changes


def crown(client: MlflowClient, name: str, version: int, reason: str, is_automatic: bool = False) -> None:
    """Call it with the alias lock. The entry comes first, and a second try after a failure adds none."""
    model = client.get_registered_model(name)
    previous = int(model.aliases.get(CHAMPION, 0)) or None
    if [(x.version, x.previous) for x in history_of(model)[-1:]] != [(version, previous)]:
        by = A_RUN if is_automatic else getpass.getuser().replace(":", "")
        entry = f"v{version}{f' after v{previous}' * bool(previous)}, by {by}: {reason[:LONGEST_REASON]}"
        client.set_registered_model_tag(name, datetime.now(UTC).strftime(KEY), entry)
    client.set_registered_model_alias(name, CHAMPION, str(version))
