"""Decides what runs, and records it. `orchestrator.pipeline` is the place to start reading."""

import os
import sys

from coteach.core.packages import why_a_package_is_hidden

# MLflow, onnxruntime and the hub's client read these on import. Left alone, they report to their makers.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Under `python -m orchestrator.pipeline`, this is the last moment before the imports that would fail.
if sys.argv[:1] == ["-m"] and (_fault := why_a_package_is_hidden()):
    sys.exit(_fault)
