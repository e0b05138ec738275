"""The files of a saved model, wherever it is kept. `packaging.py` writes them."""

import io
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from coteach.core.errors import InputError, root_cause
from coteach.core.files import Stored
from coteach.core.mlflow_uris import is_model_uri, store_uri
from coteach.data.decoding import Framing
from coteach.quality.abstention import Abstention

if TYPE_CHECKING:
    from torch.export import ExportedProgram

FORMAT = 2
NO_OUTLIER_SCORES = (
    "This model cannot tell images of no class. That takes a run with a pretrained backbone, at least 50 "
    "images, and inspection.outliers left on."
)


class Settings(Stored):
    format: int = FORMAT
    classes: tuple[str, ...]
    stored_size: int
    batch_size: int
    fit: str = "crop"
    resampling: str = "bilinear"
    grey_range: tuple[float, float] | None = None
    finds_outliers: bool = False
    """Whether the program's output is a pair, of probabilities and outlier scores."""
    abstention: Abstention | None = None

    @property
    def framing(self) -> Framing:
        return Framing(self.fit, self.resampling, self.grey_range)

    def least_confidence(self, precision: float) -> float:
        """Below which the model must abstain, for its other answers to be right so often."""
        if not self.abstention:
            raise InputError(
                "This model is of a release that stored no thresholds. Train it again to have it abstain."
            )
        try:
            return self.abstention.threshold(precision)
        except ValueError as error:
            raise InputError(str(error)) from None


@dataclass(frozen=True)
class Package:
    uri: str
    settings: Settings
    archive: bytes

    def require_outlier_scores(self) -> None:
        if not self.settings.finds_outliers:
            raise InputError(NO_OUTLIER_SCORES)

    def program(self) -> "ExportedProgram":
        import torch

        try:
            return torch.export.load(io.BytesIO(self.archive))
        except Exception as error:  # Damage, and another version of torch, each fail in many ways.
            raise InputError(
                f"torch {torch.__version__} cannot load {self.uri} ({root_cause(error)}). "
                "The model's requirements.txt names the version that wrote it."
            ) from None


def open_package(uri: str, tracking_uri: str | None = None) -> Package:
    """From `models:/…`, `runs:/…`, or a saved model's folder."""
    if not is_model_uri(uri):
        return _read(Path(uri).expanduser(), uri)

    from coteach.serving.mlflow_store import download_model, existing_store  # MLflow takes seconds.

    store = store_uri(tracking_uri)
    with existing_store(store), tempfile.TemporaryDirectory() as scratch:
        return _read(download_model(uri, store, Path(scratch, "model")), uri)


def _read(folder: Path, uri: str) -> Package:
    if not (folder / "MLmodel").is_file():
        raise InputError(
            f"{uri} is no model. Give models:/NAME@champion, models:/NAME/VERSION or a saved model's "
            "folder. `coteach models` lists the names."
        )
    try:
        files = yaml.safe_load((folder / "MLmodel").read_bytes())["flavors"]["python_function"]["artifacts"]
        settings, ensemble = (folder / files[name]["path"] for name in ("settings", "ensemble"))
    except (yaml.YAMLError, KeyError, TypeError, RecursionError):
        raise InputError(f"{uri} is not a model that coteach made, or is damaged.") from None
    return Package(uri, Settings.read(settings), ensemble.read_bytes())
