"""One MLflow run a trial, under its step's run. It mirrors the trial's record in the ledger."""

import time
from collections.abc import Mapping
from typing import Any

from coteach.runs.ledger import TrialRecord
from orchestrator.tracking.tracker import Tracker, as_metrics

STATUSES = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "stopped": "FINISHED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


# A request costs MLflow's client about 5 ms. With this many trials running, each waits for so long.
MANY_TRIALS, SECONDS_BETWEEN_CURVES = 8, 30


class TrialRuns:
    def __init__(self, tracker: Tracker, shared_params: Mapping[str, Any]) -> None:
        self._tracker, self._shared_params = tracker, shared_params
        self._epochs_sent: dict[str, int] = {}
        """A trial is missing until its params have been sent."""
        self._posted_at: dict[str, float] = {}
        """Of the trials that are running."""

    def mirror(self, record: TrialRecord) -> None:
        """Send what MLflow may lack. The status goes last, so a run that has ended is complete."""
        tracker, name, status = self._tracker, record.id, STATUSES[record.state]
        if status != "RUNNING" and tracker.statuses.get(name) == status:
            return
        if tracker.statuses.get(name) != "RUNNING":
            self._epochs_sent.pop(name, None)
            tracker.start(name, record.step)
        waited = time.monotonic() - self._posted_at.setdefault(name, time.monotonic())
        if status == "RUNNING" and len(self._posted_at) >= MANY_TRIALS and waited < SECONDS_BETWEEN_CURVES:
            return
        self._posted_at[name] = time.monotonic()
        snapshot = record.model_copy(update={"epochs": [*record.epochs]})
        tracker.outbox.post(lambda: self._send(snapshot), key=name)
        if status != "RUNNING":
            del self._posted_at[name]
            tracker.end(name, status)

    def _params(self, record: TrialRecord) -> dict[str, Any]:
        params = {**record.params, **self._shared_params, "seed": record.seed}
        for number, (parent, checkpoint) in enumerate(record.parents.items(), 1):
            params |= {f"parent_{number}.trial": parent, f"parent_{number}.checkpoint": checkpoint}
        return params | ({"warm_start.trial": record.warm_start} if record.warm_start else {})

    def _send(self, record: TrialRecord) -> None:
        sent, points = self._epochs_sent.get(record.id), []
        for result in record.epochs[sent:]:
            values = result.model_dump(
                exclude={"epoch", "kept_features", "ended_at", "system"}, exclude_none=True
            )
            values = {key: x for key, x in values.items() if not (record.has_learnt_val and "val_" in key)}
            values |= {f"kept_features_{n}": kept for n, kept in enumerate(result.kept_features, 1)}
            values |= {f"system/{name}": value for name, value in result.system.items()}
            points += as_metrics(values, result.epoch, result.ended_at)
        params, tags = (self._params(record), {"step": record.step}) if sent is None else ({}, {})
        if record.state != "running":
            tags |= {"state": record.state} | ({"error": record.error} if record.error else {})
        if points or tags:
            self._tracker.send(record.id, params, points, tags)
        self._epochs_sent[record.id] = len(record.epochs)
