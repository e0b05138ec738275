"""Decides what runs, and records it. `orchestrator.pipeline` is the place to start reading."""

import os

# MLflow, onnxruntime and the hub's client read these on import. Left alone, they report to their makers.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
