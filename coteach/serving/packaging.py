"""Writing an exported ensemble as an MLflow pyfunc model that stands alone."""

import base64
import io
import os
import tempfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import mlflow.pyfunc
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array
from PIL import Image

from coteach.data import decoding
from coteach.data.prepared import Manifest
from coteach.quality.abstention import Abstention
from coteach.serving.package import Settings


def _signature(finds_outliers: bool) -> ModelSignature:
    outputs = [
        ColSpec("string", "label"),
        ColSpec("double", "confidence"),
        ColSpec(Array("double"), "probabilities"),
    ]
    params = [ParamSpec("precision", "double", 0.0)]
    if finds_outliers:
        outputs += [
            ColSpec("boolean", "is_outlier", required=False),
            ColSpec("double", "outlier_score", required=False),
        ]
        params.append(ParamSpec("outliers", "boolean", True))
    return ModelSignature(
        inputs=Schema([ColSpec(AnyType(), "image")]),  # MLflow has no type for "bytes or text".
        outputs=Schema([*outputs, ColSpec("boolean", "abstain", required=False)]),
        params=ParamSchema(params),
    )


def example_image() -> str:
    """A grey ramp in base64. A model that is handed on holds none of the user's images."""
    Image.linear_gradient("L").resize((16, 16)).save(png := io.BytesIO(), "PNG")
    return base64.b64encode(png.getvalue()).decode()


def save_model(
    folder: Path,
    program: bytes,
    torch_version: str,
    manifest: Manifest,
    batch_size: int,
    finds_outliers: bool = False,
    abstention: Abstention | None = None,
) -> None:
    settings = Settings(
        classes=manifest.classes,
        stored_size=manifest.stored_size,
        batch_size=batch_size,
        fit=manifest.fit,
        resampling=manifest.resampling,
        grey_range=manifest.grey_range,
        finds_outliers=finds_outliers,
        abstention=abstention,
    )
    # A suffix such as +cu130 names a build that PyPI does not have, and any build can run the model.
    requirements = [f"torch=={torch_version.partition('+')[0]}"]
    packages = [
        "numpy",
        "pandas",
        "pillow",
        *(x for x in ("pillow-heif", "pydicom") if find_spec(x.replace("-", "_"))),
    ]
    requirements += [f"{name}=={metadata.version(name)}" for name in packages]
    # Beside a uv.lock, MLflow would copy the files of the user's own project into the model.
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, MLFLOW_UV_AUTO_DETECT="false"):
        ensemble, settings_file = Path(scratch, "ensemble.pt2"), Path(scratch, "settings.json")
        ensemble.write_bytes(program)
        settings.save(settings_file)
        mlflow.pyfunc.save_model(
            str(folder),
            python_model=str(Path(__file__).with_name("served_model.py")),
            artifacts={
                "ensemble": str(ensemble),
                "settings": str(settings_file),
                "decoding": decoding.__file__,
            },
            signature=_signature(finds_outliers),
            pip_requirements=requirements,
            metadata=settings.model_dump(mode="json", exclude={"abstention"}),
            input_example=pd.DataFrame({"image": [example_image()]}),
        )
