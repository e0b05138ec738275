"""MLflow's `log-batch` request, written straight as JSON.

MLflow's client takes every point through protobuf first, which is a fifth of a busy driver's profile.
"""

import json
import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request_safe

ENDPOINT = "/api/2.0/mlflow/runs/log-batch"
# A request holds at most 100 params, 100 tags, and 1,000 entries in all.
MOST_ENTRIES = {"params": 100, "tags": 100, "metrics": 800}


def log_batch_on_server(
    uri: str, run_id: str, metrics: Sequence[Metric], params: Sequence[Param], tags: Sequence[RunTag]
) -> None:
    """As `MlflowClient.log_batch`, with the same credentials and errors."""
    entries: dict[str, list[dict[str, Any]]] = {
        "params": [{"key": param.key, "value": param.value} for param in params],
        "tags": [{"key": tag.key, "value": tag.value} for tag in tags],
        "metrics": [
            {"key": x.key, "value": _number(x.value), "timestamp": x.timestamp, "step": x.step}
            for x in metrics
        ],
    }
    parts = (
        [entries[kind][start : start + most] for start in range(0, len(entries[kind]), most)]
        for kind, most in MOST_ENTRIES.items()
    )
    for batch in zip_longest(*parts, fillvalue=()):
        body = {"run_id": run_id, **dict(zip(MOST_ENTRIES, batch, strict=True))}
        http_request_safe(get_default_host_creds(uri), ENDPOINT, "POST", json=body, raise_on_status=False)


def _number(value: float) -> float | str:
    """JSON has no NaN or infinity, so the server takes their names."""
    return float(value) if math.isfinite(value) else json.dumps(float(value))
