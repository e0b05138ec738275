"""One MLflow run a trial, under its step's run. It mirrors the trial's record in the ledger."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.runs.ledger import TrialRecord
from orchestrator.tracking.tracker import Tracker, as_metrics
from trainables.specs import EpochResult

STATUSES = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "stopped": "FINISHED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


class TrialRuns:
    def __init__(self, tracker: Tracker, shared_params: Mapping[str, Any]) -> None:
        self._tracker, self._shared_params = tracker, shared_params
        self._epochs_sent: dict[str, int] = {}

    def mirror(self, record: TrialRecord) -> None:
        """Send what MLflow may lack. The status goes last, so a run that has ended is complete."""
        tracker, name, status = self._tracker, record.id, STATUSES[record.state]
        if status != "RUNNING" and tracker.statuses.get(name) == status:
            return
        if tracker.statuses.get(name) != "RUNNING":
            self._epochs_sent[name] = 0
            tracker.start(name, record.step)
            tracker.log(name, params=self._params(record), tags={"step": record.step})
        epochs = list(record.epochs)
        tracker.outbox.post(lambda: self._send_curves(name, epochs, record.has_learnt_val), key=name)
        if status != "RUNNING":
            tracker.log(
                name, tags={"state": record.state} | ({"error": record.error} if record.error else {})
            )
            tracker.end(name, status)

    def _params(self, record: TrialRecord) -> dict[str, Any]:
        params = {**record.params, **self._shared_params, "seed": record.seed}
        for number, (parent, checkpoint) in enumerate(record.parents.items(), 1):
            params |= {f"parent_{number}.trial": parent, f"parent_{number}.checkpoint": checkpoint}
        return params

    def _send_curves(self, name: str, epochs: Sequence[EpochResult], has_learnt_val: bool) -> None:
        points = []
        for result in epochs[self._epochs_sent[name] :]:
            values = result.model_dump(exclude={"epoch", "kept_features", "ended_at"}, exclude_none=True)
            values = {key: value for key, value in values.items() if not (has_learnt_val and "val_" in key)}
            values |= {f"kept_features_{n}": kept for n, kept in enumerate(result.kept_features, 1)}
            points += as_metrics(values, result.epoch, result.ended_at)
        if points:
            self._tracker.client.log_batch(self._tracker.run_ids[name], metrics=points, synchronous=True)
        self._epochs_sent[name] = len(epochs)
