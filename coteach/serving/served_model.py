"""The code of a registered model. MLflow stores a copy of this file and runs it on loading.

It must work where neither coteach nor Ray is installed.
"""

import base64
import importlib.util
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext


class CoteachModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        settings = json.loads(Path(context.artifacts["settings"]).read_bytes())
        self.classes, self.size = settings["classes"], settings["stored_size"]
        self.batch_size = settings["batch_size"]
        self.finds_outliers = settings["finds_outliers"]
        self.abstention = settings["abstention"] or {"thresholds": [], "trusted_images": 0}

        # Loaded by path, not by name, so that two models in one process each use their own copy.
        spec = importlib.util.spec_from_file_location("decoding", context.artifacts["decoding"])
        assert spec and spec.loader
        self.decoding = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.decoding)
        self.framing = self.decoding.Framing(settings["fit"], settings["resampling"], settings["grey_range"])

        import torch  # Not at the top: the driver runs this file to save it, and has no use for torch.

        with Path(context.artifacts["ensemble"]).open("rb") as archive:
            self.ensemble = torch.export.load(archive).module()

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        import torch

        precision = (params or {}).get("precision")
        least_confidence = self._least_confidence(precision) if precision else None
        # MLflow turns {"image": [a, b]} into one row that holds a list.
        if len(model_input) == 1 and isinstance(model_input["image"].iloc[0], list):
            model_input = model_input.explode("image", ignore_index=True)
        cells = list(model_input["image"])
        probabilities, scores = np.empty((len(cells), len(self.classes))), np.zeros(len(cells))
        for start in range(0, len(cells), self.batch_size):
            rows = range(start, min(start + self.batch_size, len(cells)))
            images = np.stack([self._pixels(cells[row], row) for row in rows])
            with torch.no_grad():
                output = self.ensemble(torch.from_numpy(images))
            if self.finds_outliers:
                output, scores[rows] = output[0], output[1].numpy()
            probabilities[rows] = output.numpy()
        is_marked = self.finds_outliers and (params or {}).get("outliers", True)
        return pd.DataFrame(
            {
                "label": [self.classes[number] for number in probabilities.argmax(1)],
                "confidence": probabilities.max(1),
                "probabilities": probabilities.tolist(),
                **({"is_outlier": scores > 0.5, "outlier_score": scores} if is_marked else {}),
                **({"abstain": probabilities.max(1) < least_confidence} if precision else {}),
            },
            index=model_input.index,
        )

    def _least_confidence(self, precision: float) -> float:
        thresholds = self.abstention["thresholds"]
        if precision > 0 and (promised := [least for reached, least in thresholds if reached >= precision]):
            return promised[0]
        most = f"up to {thresholds[-1][0]:g}" if thresholds else "none"
        raise MlflowException.invalid_parameter_value(
            f"The model cannot promise a precision of {precision:g}. With its "
            f"{self.abstention['trusted_images']:,} trusted labels, it can promise {most}."
        )

    def _pixels(self, cell: Any, row: int) -> np.ndarray:
        """Text is base64, and is never opened as a path or a URL."""
        try:
            if isinstance(cell, str):
                cell = base64.b64decode(cell.partition(",")[2] if cell.startswith("data:") else cell)
            return self.decoding.decode(bytes(memoryview(cell)), self.size, self.framing)
        except self.decoding.TooLargeError as error:
            raise MlflowException.invalid_parameter_value(
                f"Row {row} of `image` is too large: {error}"
            ) from None
        except (TypeError, ValueError) as error:
            raise MlflowException.invalid_parameter_value(
                f"Row {row} of `image` must be an image file's content, as bytes or base64 text: {error}"
            ) from None


set_model(CoteachModel())
