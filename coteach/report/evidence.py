"""`evidence.json`: what the report shows beyond the summary and the ledger. Classes are known by number."""

from typing import Literal

from pydantic import BaseModel, Field

from coteach.core.files import Stored

FORMAT = 2

Scored = Literal["val", "test"]


class Agreement(BaseModel):
    """How often the models that were scored on one split agree."""

    images: float = Field(description="As many equal, independent images as would be as exact.")
    disagreement: dict[str, dict[str, float]] = Field(
        default={}, description="For two models, the share of images that just one gets right."
    )


class Suspect(BaseModel):
    id: str
    given: int
    suggested: int
    score: float
    picture: str | None = Field(default=None, description="A data URI.")


class Shown(BaseModel):
    id: str
    label: int | None
    split: str = "train"
    picture: str | None = None


class ImageFindings(BaseModel):
    """What the inspection found: counts, and as many examples as the page has room for."""

    looked_for_outliers: bool
    outliers: int
    leaks: int = Field(description="Exact copies included, which were removed before they had a picture.")
    groups: int
    conflicting_groups: int
    copies: int = Field(description="The images of those groups, less one of each.")
    shown_outliers: list[Shown] = []
    shown_leaks: list[list[Shown]] = []
    shown_groups: list[list[Shown]] = []


class Annotator(BaseModel):
    name: str
    labels: int
    error_rate: tuple[float, float, float] = Field(description="With its 95% interval.")


class Confusions(BaseModel):
    """Rows are true classes."""

    classes: list[int] = Field(description="All of them, or the most confused.")
    shares: list[list[float]] = Field(description="Among those classes, of the row's images.")
    pairs: list[tuple[int, int, float, float]] = Field(description="The largest: row, column, images, share.")


class Bin(BaseModel):
    images: int
    confidence: float
    accuracy: float


class Failures(BaseModel):
    """Where the final model is right and wrong."""

    split: Scored
    images: list[int]
    correct: list[int]
    confusions: Confusions
    calibration: list[Bin]


class Curve(BaseModel):
    """A network's validation score with its first k features."""

    trial: str
    compression: str
    kept: int
    scores: dict[int, float]


class Evidence(Stored):
    remedy = (
        "Delete it for a report without pictures, or delete summary.json too and repeat the run's command."
    )

    format: int = FORMAT
    agreement: dict[Scored, Agreement] = Field(default={})
    given: list[int] = Field(description="Audited images, by given label.")
    flagged: list[int]
    suspects: list[Suspect]
    reviewed: int = Field(default=0, description="Flagged images that already have a decision.")
    corrections: list[str] = Field(default=[])
    noise: Confusions | None = None
    failures: Failures | None = None
    kept_shares: list[float | None] | None = Field(default=None, description="By the best Co-teaching pair.")
    curves: list[Curve] = Field(default=[])
    images: ImageFindings | None = None
    annotators: list[Annotator] = Field(default=[], description="The surely worst first.")
