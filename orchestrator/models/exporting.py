"""`coteach export`: a model as one ONNX file, which is written only if it answers as PyTorch does."""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from orchestrator.errors import RunError, root_cause
from orchestrator.models.package import Package, open_package
from orchestrator.output import output_file
from stored_data.files import write_atomically

FORMAT = 1
TOLERANCE = 1e-3
IMAGES_TO_CHECK = 12
# Beyond this, PyTorch puts the weights in a second file.
MAX_BYTES_OF_WEIGHTS = 1536 << 20


def export_onnx(model_uri: str, output: str, tracking_uri: str | None = None) -> float:
    """Returns the largest difference in a probability between onnxruntime and PyTorch."""
    file, package = output_file(output), open_package(model_uri, tracking_uri)

    from orchestrator.models.model import Model
    from trainables.inference.onnx_export import run_onnx, to_onnx

    limit = f"{MAX_BYTES_OF_WEIGHTS / 2**30:g} GiB"
    too_large = f"{model_uri} is too large for one ONNX file, which holds {limit} of weights."
    program = package.program()
    if sum(tensor.nbytes for tensor in program.state_dict.values()) > MAX_BYTES_OF_WEIGHTS:
        raise RunError(too_large)
    size, model = package.settings.stored_size, Model(package, "cpu")
    batches = np.split(_test_cards(size), [1])  # Two sizes, neither of which the conversion saw.
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "model.onnx")
        try:
            to_onnx(program, size, _metadata(package)).save(draft, external_data=False)
            answers = run_onnx(str(draft), batches)
        except Exception as error:  # A user's backbone can hold any operation.
            cause = root_cause(error.__cause__ or error)
            raise RunError(f"{model_uri} cannot be turned into ONNX ({cause}).") from error
        if len(list(Path(scratch).iterdir())) > 1:
            raise RunError(too_large)
        difference = float(
            np.abs(np.concatenate(answers) - np.concatenate(list(map(model.probabilities, batches)))).max()
        )
        if not difference <= TOLERANCE:
            raise RunError(
                f"ONNX and PyTorch differ by {difference:.2g} in a probability, so nothing was written."
            )
        write_atomically(file, draft.read_bytes())
    return difference


def _metadata(package: Package) -> dict[str, str]:
    side = package.settings.stored_size
    preprocessing = {
        "size": side,
        "layout": "NHWC",
        "dtype": "uint8",
        "channels": "RGB",
        "steps": [
            "turn upright by EXIF",
            "put transparency on white",
            "cut the central square",
            f"scale to {side} x {side}, bilinear with antialiasing",
        ],
        "normalisation": "inside the model",
    }
    return {
        "format": str(FORMAT),
        "classes": json.dumps(package.settings.classes),
        "preprocessing": json.dumps(preprocessing),
    }


def _test_cards(size: int) -> np.ndarray:
    """Random pictures, from flat to fine-grained. A model holds none of its user's images."""
    random, grains = np.random.default_rng(0), np.geomspace(1, size, IMAGES_TO_CHECK).astype(int)
    coarse = (Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)) for n in grains)
    return np.stack([np.asarray(picture.resize((size, size))) for picture in coarse])
