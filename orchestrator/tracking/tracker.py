"""The run's tree in MLflow: a parent, a child for each step, and under those one for each trial.

Children are known by name, and found again by a tag. So a continued run adds to the tree that it has,
wherever it was killed. Nothing here waits for MLflow, but for the parent's beginning and end.
"""

import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import metadata
from typing import Any

from mlflow.entities import Dataset, DatasetInput, Metric, Param, Run, RunTag
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from coteach.core.settings import flatten
from coteach.data.prepared import Manifest
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import TrialRecord
from coteach.serving.mlflow_store import Connection
from orchestrator.tracking.lineage import source_tags
from orchestrator.tracking.outbox import Outbox

PACKAGES = ("coteach", "mlflow", "numpy", "optuna", "pillow", "ray", "timm", "torch", "torchvision")
FOLDER_TAG, ROOT_TAG, NAME_TAG = "coteach.folder_id", "coteach.root_run", "coteach.name"
PARENT = ""
# `ray job stop` kills the driver three seconds after it asks. What is unsent by then, a resume sends.
SECONDS_TO_CLOSE = 10


class Tracker:
    run_id: str
    """The id of the parent run."""
    _folder: RunFolder

    def __init__(
        self, connection: Connection, warn: Callable[[str], None] = print, data_fingerprint: str = ""
    ) -> None:
        self.uri, self.name, self.client = connection.uri, connection.name, connection.client
        self.experiment_id, self.data_fingerprint = connection.experiment_id, data_fingerprint
        self.outbox = Outbox(warn)
        self.run_ids: dict[str, str] = {}
        self.statuses: dict[str, str] = {}
        """Each child's status, as it will be once the outbox is empty."""
        self.datasets: dict[str, Dataset] = {}
        """The parent's inputs, by split."""
        self.model_id: str | None = None
        """That of the parent's logged model, once it has one."""
        self._maybe_created: set[str] = set()

    @contextmanager
    def parent_run(self, folder: RunFolder, config: Mapping[str, Any], manifest: Manifest) -> Iterator[None]:
        """The run of the whole pipeline. A continued folder keeps its own, unless that was deleted."""
        data = {
            "fingerprint": self.data_fingerprint,
            "classes": len(manifest.classes),
            "counts": manifest.counts,
            "trusted_val": manifest.trusted_val,
        }
        params = dict(flatten({**config, "dataset": data, "version": _versions()}))
        self.outbox.insist(lambda: self._open_tree(folder, params))
        status = "KILLED"
        try:
            yield
            status = "FINISHED"
        except Exception:
            status = "FAILED"
            raise
        finally:
            for name in [name for name, found in self.statuses.items() if found == "RUNNING"]:
                self.end(name, "KILLED")
            self.end(PARENT, status)
            if status == "FINISHED":
                self.outbox.insist(lambda: None)
            elif not self.outbox.flush(SECONDS_TO_CLOSE):
                self.outbox.discard()

    @contextmanager
    def child_run(self, name: str) -> Iterator[None]:
        self.start(name, PARENT)
        try:
            yield
        except Exception:
            self.end(name, "FAILED")
            raise
        self.end(name, "FINISHED")

    def start(self, name: str, parent: str) -> None:
        """Create a child, or take up the one of this name."""
        if self.statuses.get(name) != "RUNNING":
            self.statuses[name] = "RUNNING"
            self.outbox.post(lambda: self._start(name, parent))

    def log(
        self,
        name: str,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> None:
        points = as_metrics(metrics or {}, 0, time.time())
        self.outbox.post(lambda: self.send(name, params or {}, points, tags or {}))

    def log_datasets(self, inputs: Mapping[str, DatasetInput]) -> None:
        self.datasets = {split: found.dataset for split, found in inputs.items()}
        self.outbox.post(lambda: self.client.log_inputs(self.run_id, list(inputs.values())))

    def log_scores(self, split: str, scores: Mapping[str, float]) -> None:
        """The final model's, on the parent.

        They are linked to its logged model and to the split's dataset.
        """
        dataset, now = self.datasets.get(split), int(time.time() * 1000)
        links = self.model_id, *((dataset.name, dataset.digest) if dataset else (None, None)), self.run_id
        points = [Metric(key, value, now, 0, *links) for key, value in scores.items()]
        self.outbox.post(lambda: self.send(PARENT, {}, points, {}))

    def log_best(self, step: str, record: TrialRecord) -> None:
        """A step's result, named as it is on the parent. Plain `val_accuracy` is a trial's curve."""
        metrics = {f"{step}.val_accuracy": record.best.val_accuracy}
        self.log(step, metrics=metrics, tags={"best_trial": record.id})

    def end(self, name: str, status: str) -> None:
        self.statuses[name] = status
        self.outbox.post(lambda: self._end(name, status))

    def forget(self, name: str) -> None:
        """Delete a child, so that the next of this name begins with no params or curves."""
        if self.statuses.pop(name, None):
            self.outbox.post(lambda: self._forget(name))

    def _forget(self, name: str) -> None:
        self.client.delete_run(self.run_ids[name])
        del self.run_ids[name]

    def _open_tree(self, folder: RunFolder, params: Mapping[str, Any]) -> None:
        id, name = folder.record.id, folder.path.name
        if (
            generation := folder.record.generation
        ):  # Params and results cannot change, so it has its own tree.
            id, name = f"{id}-{generation}", f"{name}, extension {generation}"
        parent = next(self._search({FOLDER_TAG: id}), None) or self.client.create_run(
            self.experiment_id, run_name=name, tags={FOLDER_TAG: id} | source_tags()
        )
        self.run_id, self._folder = parent.info.run_id, folder
        self.run_ids, self.statuses = {PARENT: self.run_id}, {}
        self.client.update_run(self.run_id, status="RUNNING")
        # A param cannot change, so what a resume has changed is a tag.
        logged = parent.data.params
        # Its trials have logged this too, and an earlier release took it in another way.
        self.data_fingerprint = logged.get("dataset.fingerprint", self.data_fingerprint)
        changed = {f"resumed.{k}": v for k, v in params.items() if logged.get(k, str(v)) != str(v)}
        new = {key: value for key, value in params.items() if key not in logged}
        self.send(PARENT, new, [], {"out": folder.path, **changed})
        for child in self._search({ROOT_TAG: self.run_id}):
            name, status = child.data.tags[NAME_TAG], child.info.status
            self.run_ids[name] = child.info.run_id
            self.statuses[name] = "KILLED" if status == "RUNNING" else status
            if status == "RUNNING":
                self._end(name, "KILLED")

    def _search(self, tags: Mapping[str, str]) -> Iterator[Run]:
        """The values are ids and names of our own, never a user's text."""
        query, token = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items()), None
        while True:
            page = self.client.search_runs([self.experiment_id], query, max_results=200, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def _start(self, name: str, parent: str) -> None:
        tags = {ROOT_TAG: self.run_id, NAME_TAG: name}
        # An earlier request may have got through, though its answer did not.
        if name in self._maybe_created and (found := next(self._search(tags), None)):
            self.run_ids[name] = found.info.run_id
        if name in self.run_ids:
            self.client.update_run(self.run_ids[name], status="RUNNING")
            return
        self._maybe_created.add(name)
        tags[MLFLOW_PARENT_RUN_ID] = self.run_ids[parent]
        self.run_ids[name] = self.client.create_run(self.experiment_id, run_name=name, tags=tags).info.run_id
        self._maybe_created.remove(name)

    def send(
        self, name: str, params: Mapping[str, Any], metrics: Sequence[Metric], tags: Mapping[str, Any]
    ) -> None:
        """At once, so only for a message of the outbox."""
        self.client.log_batch(
            self.run_ids[name],
            metrics,
            [Param(key, str(value)) for key, value in params.items()],
            [RunTag(key, str(value)) for key, value in tags.items()],
            synchronous=True,
        )

    def _end(self, name: str, status: str) -> None:
        if not self._folder.is_taken_over:
            self.client.set_terminated(self.run_ids[name], status)


def as_metrics(values: Mapping[str, float], step: int, at: float) -> list[Metric]:
    """MLflow keeps one of several points that are the same in all of these, so they can be sent again."""
    return [Metric(key, value, int(at * 1000), step) for key, value in values.items()]


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:  # Such as coteach itself, in a job's uploaded folder.
            versions[package] = "not installed"
    return versions
