"""What the review's page sends to its server."""

from typing import Literal

from pydantic import BaseModel, Field, NonNegativeInt

from coteach.review.choices import NO_CLASS, RULED_OUT, UNDECIDED

MAX_NAME_LENGTH, MAX_HAND = 60, 50
GridName = Literal["sure", "junk", "copies", "decided"]


class Change(BaseModel, extra="forbid"):
    row: NonNegativeInt
    id: str
    """Of the image that was on screen."""
    replaces: int = Field(ge=RULED_OUT)
    """The state in which it was shown."""
    label: int = Field(default=UNDECIDED, ge=RULED_OUT)
    shown: int = Field(default=NO_CLASS, ge=NO_CLASS)
    chosen_by: Literal["random", "priority", "hand", "bulk"] = "hand"


class Action(BaseModel, extra="forbid"):
    """One key or click. It is done once, however often it is sent."""

    key: str = Field(max_length=100)
    kind: Literal["decide", "separate", "skip", "unskip", "undo"]
    changes: list[Change] = []
    undoes: str | None = None
    """An action's key, whose `changes` it repeats. With none, the sender's latest."""


class Sender(BaseModel, extra="forbid"):
    tab: str = Field(min_length=1, max_length=100)
    reviewer: str = Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^\S(.*\S)?$")


class Sync(Sender):
    actions: list[Action] = []
    holds: list[NonNegativeInt] = []
    """The rows that the page is showing, or is about to."""
    wants: int = Field(default=0, ge=0, le=MAX_HAND)
    """So many more images of the queue."""


class GridRequest(Sender):
    view: GridName
    page: NonNegativeInt | None = None
    """Among the sure cases, it is a class's number."""
