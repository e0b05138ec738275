"""`coteach export`: a model as one ONNX file, which is written only if it answers as PyTorch does."""

import json
import tempfile
from pathlib import Path

import numpy as np

from coteach.core.errors import RunError, root_cause
from coteach.core.files import write_atomically
from coteach.core.output import output_file
from coteach.networks.random_pictures import random_pictures
from coteach.serving.package import Package, open_package

FORMAT = 1
TOLERANCE = 1e-3
IMAGES_TO_CHECK = 12
# Beyond this, PyTorch puts the weights in a second file.
MAX_BYTES_OF_WEIGHTS = 1536 << 20


def export_onnx(
    model_uri: str, output: str, tracking_uri: str | None = None, outliers: bool = False
) -> float:
    """Returns the largest difference in a probability between onnxruntime and PyTorch."""
    file = output_file(output)
    content, difference = as_onnx(open_package(model_uri, tracking_uri), outliers)
    write_atomically(file, content)
    return difference


def as_onnx(package: Package, outliers: bool = False) -> tuple[bytes, float]:
    """The file's content, and that difference."""
    model_uri = package.uri
    if outliers:
        package.require_outlier_scores()

    from coteach.serving.model import Model
    from coteach.serving.onnx_export import OUTLIER_SCORE, run_onnx, to_onnx

    limit = f"{MAX_BYTES_OF_WEIGHTS / 2**30:g} GiB"
    too_large = f"{model_uri} is too large for one ONNX file, which holds {limit} of weights."
    program = package.program()
    if sum(tensor.nbytes for tensor in program.state_dict.values()) > MAX_BYTES_OF_WEIGHTS:
        raise RunError(too_large)
    size, model = package.settings.stored_size, Model(package, "cpu")
    # Two sizes, neither of which the conversion saw.
    batches = np.split(random_pictures(size, IMAGES_TO_CHECK), [1])
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "model.onnx")
        try:
            to_onnx(program, size, _metadata(package), outliers).save(draft, external_data=False)
            answers = run_onnx(str(draft), batches) + (
                run_onnx(str(draft), batches, OUTLIER_SCORE) if outliers else []
            )
        except Exception as error:  # A user's backbone can hold any operation.
            cause = root_cause(error.__cause__ or error)
            raise RunError(f"{model_uri} cannot be turned into ONNX ({cause}).") from error
        if len(list(Path(scratch).iterdir())) > 1:
            raise RunError(too_large)
        expected = [*map(model.probabilities, batches), *map(model.outlier_scores, batches * outliers)]
        difference = float(np.max([np.abs(x - y).max() for x, y in zip(answers, expected, strict=True)]))
        if not difference <= TOLERANCE:
            raise RunError(
                f"ONNX and PyTorch differ by {difference:.2g} in a probability, so nothing was written."
            )
        return draft.read_bytes(), difference


def _metadata(package: Package) -> dict[str, str]:
    settings, side = package.settings, package.settings.stored_size
    scale = f"{settings.resampling} with antialiasing"
    squaring = {
        "crop": ["cut the central square", f"scale to {side} x {side}, {scale}"],
        "squash": [f"scale the whole picture to {side} x {side}, {scale}"],
        "pad": [f"scale the longer side to {side}, {scale}", "centre on a square of grey (128)"],
    }
    preprocessing = {
        "size": side,
        "layout": "NHWC",
        "dtype": "uint8",
        "channels": "RGB",
        "fit": settings.fit,
        "grey_range": settings.grey_range,
        "steps": [
            "turn upright by EXIF",
            "put transparency on white",
            *squaring[settings.fit],
        ],
        "normalisation": "inside the model",
    }
    return {
        "format": str(FORMAT),
        "classes": json.dumps(package.settings.classes),
        "preprocessing": json.dumps(preprocessing),
        **({"abstention": settings.abstention.model_dump_json()} if settings.abstention else {}),
    }
