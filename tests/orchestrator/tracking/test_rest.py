import math

import numpy as np
import pytest
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from orchestrator.tracking.outbox import may_pass
from orchestrator.tracking.rest import log_batch_on_server


def test_the_server_gets_what_mlflows_own_client_would_send_beyond_one_requests_limits(mlflow_server):
    client = MlflowClient(mlflow_server)
    metrics = [
        Metric("loss", np.float32(1 / step), 1_800_000_000_000 + step, step) for step in range(1, 1102)
    ]
    metrics += [Metric(f"odd_{n}", x, 0, 0) for n, x in enumerate((math.nan, math.inf, -math.inf, 0, 3))]
    params = [Param(f"p{n}", f'"é\\{n}') for n in range(130)] + [
        Param("empty", ""),
        Param("long", "x" * 7000),
    ]
    tags = [RunTag(f"t{n}", "猫") for n in range(101)]
    ours, theirs = (client.create_run("0", run_name="same").info.run_id for _ in range(2))

    log_batch_on_server(mlflow_server, ours, metrics, params, tags)
    client.log_batch(theirs, metrics, params, tags)

    def stored(run_id):
        data, curve = client.get_run(run_id).data, client.get_metric_history(run_id, "loss")
        latest = {key: repr(value) for key, value in data.metrics.items()}
        return data.params, data.tags, latest, [(x.step, x.timestamp, x.value) for x in curve]

    assert stored(ours) == stored(theirs)
    assert [len(stored(ours)[n]) for n in (0, 2, 3)] == [132, 6, 1101]


def test_a_refusal_is_not_tried_again(mlflow_server):
    with pytest.raises(MlflowException) as refusal:
        log_batch_on_server(mlflow_server, "0" * 32, [Metric("loss", 1, 0, 0)], [], [])
    assert not may_pass(refusal.value)
