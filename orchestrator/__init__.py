"""Decides what runs, and records it. `orchestrator.pipeline` is the place to start reading."""

import os

# MLflow reads these when it is imported. Left alone, it contacts its makers' servers.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
