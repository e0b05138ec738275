"""`summary.json`, which `coteach.run` returns."""

from pydantic import BaseModel, Field

from coteach.core.files import Stored
from coteach.core.mlflow_uris import tracking_and_registry
from coteach.core.storage import Location
from coteach.quality.metrics import Metric
from coteach.quality.statements import noise_statement, suspects_statement

FORMAT = 2
RIVAL, RIVAL_TITLE = "trusted_only", "Trusted images alone"
POOLED = "with_trusted"
RIVAL_TITLES = {RIVAL: RIVAL_TITLE, POOLED: "Linear, trusted images too"}


class Result(BaseModel):
    val_accuracy: float | None = Field(description="None if the step gave no model.")
    test_accuracy: float | None
    trials: list[str] = Field(description="What was scored. Only the final model can have several.")
    val_balanced_accuracy: float | None = None
    test_balanced_accuracy: float | None = None
    val_macro_f1: float | None = None
    test_macro_f1: float | None = None


class ClassScore(BaseModel):
    images: int
    recall: float | None = Field(description="None if the class has no image in this split.")
    precision: float | None = Field(description="None if it was never the answer.")


class RegisteredModel(BaseModel):
    name: str
    version: int
    uri: str
    tracking_uri: str
    champion: bool = Field(description="Whether this run moved the `champion` alias.")
    champion_reason: str

    def loading_code(self, uri: str) -> str:
        tracking, registry = tracking_and_registry(self.tracking_uri)
        return (
            "import mlflow, pandas\n"
            f"mlflow.set_tracking_uri({tracking!r})\n"
            f"mlflow.set_registry_uri({registry!r})\n"
            f"model = mlflow.pyfunc.load_model({uri!r})\n"
            "model.predict(pandas.DataFrame({'image': [open('picture.png', 'rb').read()]}))"
        )


class LabelFindings(Stored):
    """What both kinds of summary say about the labels."""

    noise_rate: float = Field(description="Estimated share of wrong training labels.")
    noise_range: tuple[float, float] | None = Field(
        default=None, description="An interval for the noise rate. Format 1 may have none."
    )
    noise_range_level: float | None = Field(
        default=None, description="How often such intervals hold the rate."
    )
    flagged: int
    flagged_outliers: int = Field(default=0, description="Those of the flagged images that have no class.")
    outliers: int = 0

    @property
    def suspect_labels(self) -> int:
        return self.flagged - self.flagged_outliers

    @property
    def noise_statement(self) -> str:
        return noise_statement(self.noise_rate, self.noise_range, self.noise_range_level)

    @property
    def suspects_statement(self) -> str:
        return suspects_statement(self.suspect_labels, self.outliers)


class Summary(LabelFindings):
    remedy = "Delete it, and the run's command writes it again without training."

    format: int = FORMAT
    classes: list[str]
    counts: dict[str, int]
    seconds: float
    model: RegisteredModel
    trials: dict[str, int]
    results: dict[str, Result]
    best_step: str = Field(description="The step with the best trial, which leads the final ensemble.")
    trusted_val: bool = Field(description="False if choices were made on noisy labels.")
    warnings: list[str] = Field(description="About the data.")
    notes: list[str]
    metric: Metric = "accuracy"
    cross_fitted_val_score: float | None = Field(
        default=None, description="The final model's score, in `metric`."
    )
    relabel_rounds: int = Field(default=0, description="How many trained a network.")
    unlabelled: int = Field(default=0, description="Images without a label that those rounds used.")
    audit_is_out_of_fold: bool = False
    trusted_only: Result | None = Field(default=None, description="A rival: linear, on features.")
    with_trusted: Result | None = Field(
        default=None, description="A rival: linear, on the given and the trusted labels. Cross-fitted on val."
    )
    scenes: int | None = Field(default=None, description="Independent scenes among the training images.")
    views: dict[str, float] = Field(default={}, description="The features that the teacher used, by weight.")
    per_class: dict[str, dict[str, ClassScore]] = Field(
        default={}, description="The final model's scores, by split and class. On val they are cross-fitted."
    )
    out: Location | None = Field(default=None, exclude=True, description="The run's folder. Not stored.")

    @property
    def rivals(self) -> dict[str, Result]:
        """Those that were scored, by the names in `RIVAL_TITLES`."""
        return {name: result for name in RIVAL_TITLES if (result := getattr(self, name))}


class AuditSummary(LabelFindings):
    """The `summary.json` of `coteach audit`."""

    remedy = "The audit's command writes it again."

    format: int = FORMAT
    name: str
    classes: list[str]
    counts: dict[str, int] = Field(description="Readable images by split, before the inspection.")
    backbone: str | None = Field(description="None if the labels were judged by the pixels.")
    seconds: float
    feature_seconds: float = Field(description="Next to 0 if every feature was in the cache.")
    scenes: int | None = None
    views: dict[str, float] = Field(default={}, description="As in a run's summary.")
    copies: int
    leaks: int
    test_accuracy: float | None = Field(description="Of the teacher's classifier.")
    warnings: list[str]
    notes: list[str]
