"""One MLflow run a trial, under its step's run."""

import time
from collections import defaultdict

from mlflow.entities import Metric

from orchestrator.sweep.ledger import TrialRecord
from orchestrator.tracking.tracker import Tracker, as_metrics
from trainables.specs import TrialSpec

# Curves are sent in batches, because trials wait while the driver talks to MLflow.
SECONDS_BETWEEN_SENDS = 10
STATUSES = {
    "running": "KILLED",
    "finished": "FINISHED",
    "stopped": "FINISHED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


class TrialRuns:
    def __init__(self, tracker: Tracker, step_run_id: str) -> None:
        self._tracker, self._step_run_id = tracker, step_run_id
        self._run_ids: dict[str, str] = {}
        self._unsent: dict[str, list[Metric]] = defaultdict(list)
        self._sent_at = time.monotonic()

    def start(self, record: TrialRecord, spec: TrialSpec, fingerprint: str) -> str:
        run_id = self._run_ids[record.id] = self._tracker.start_child(record.id, self._step_run_id)
        params = record.params | {
            "seed": spec.seed,
            "epochs": spec.epochs,
            "dataset.fingerprint": fingerprint,
            "dataset.subset": spec.subset or "all",
        }
        for number, (parent, checkpoint) in enumerate(record.parents.items(), 1):
            params |= {f"parent_{number}.trial": parent, f"parent_{number}.checkpoint": checkpoint}
        self._tracker.log(run_id, params=params, tags={"step": record.step})
        return run_id

    def add_epoch(self, record: TrialRecord) -> None:
        result = record.epochs[-1]
        values = result.model_dump(exclude={"epoch", "kept_features"})
        values |= {f"kept_features_{number}": kept for number, kept in enumerate(result.kept_features, 1)}
        self._unsent[self._run_ids[record.id]] += as_metrics(values, result.epoch)
        if time.monotonic() - self._sent_at > SECONDS_BETWEEN_SENDS:
            self._send()

    def end(self, record: TrialRecord) -> None:
        self._send()
        run_id = self._run_ids[record.id]
        tags = {"state": record.state} | ({"error": record.error} if record.error else {})
        self._tracker.log(run_id, tags=tags)
        self._tracker.client.set_terminated(run_id, STATUSES[record.state])

    def _send(self) -> None:
        while self._unsent:
            run_id, metrics = self._unsent.popitem()
            self._tracker.client.log_batch(run_id, metrics=metrics)
        self._sent_at = time.monotonic()
