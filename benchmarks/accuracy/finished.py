"""A finished run, and training more networks as it would, but without Ray."""

import csv
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.parallel import device
from coteach.auditing import locations
from coteach.core.places import place_of
from coteach.data.image_table import ImageTable
from coteach.data.prepared import PreparedData, Split
from coteach.data.readers.columns import TableOptions
from coteach.data.readers.layouts import open_split
from coteach.data.run_data import PIXELS, RunData
from coteach.networks.checkpoints import Checkpoint
from coteach.networks.members import Ensemble
from coteach.networks.prediction import all_probabilities
from coteach.networks.specs import MAIN_ENCODER, MemberSpec
from coteach.runs.ledger import Ledger, TrialRecord, ranked
from coteach.runs.stored_run import open_run
from coteach.runs.summary import Summary
from orchestrator.config.loading import load_config
from trainables.engine.loop import TrainingLoop
from trainables.specs import TrialSpec


class FinishedRun:
    def __init__(self, folder: Path) -> None:
        self.folder, self.config = folder, load_config(folder / "config.yaml")
        self._files = open_run(str(folder)).folder
        self.summary = Summary.read(self._files.summary)
        self.table = ImageTable.read(self._files.image_table)

    def trials(self, step: str) -> list[TrialRecord]:
        """Those that kept their weights, best first."""
        return [record for record in ranked(Ledger(self.folder / "ledger").trials(step)) if record.checkpoint]

    def checkpoint(self, record: TrialRecord) -> Path:
        return self.folder / str(record.checkpoint)

    @cached_property
    def plain_member(self) -> MemberSpec:
        return Checkpoint.load(self.checkpoint(self.trials("baseline")[0])).header.members[0]

    @cached_property
    def data(self) -> RunData:
        """What its trials read: the prepared images, or a frozen backbone's features."""
        cache, inputs = locations.cache_folder(self.config), self._files.record.inputs
        name = "-".join(inputs[key] for key in ("data.fingerprint", "data.unlabelled") if key in inputs)
        entries, manifest = {PIXELS: cache / name}, PreparedData(cache / name).manifest
        if self.config.backbone.frozen:
            entries[MAIN_ENCODER] = next(
                x for x in cache.glob("features-*/") if PreparedData(x).manifest == manifest
            )
        widths = {MAIN_ENCODER: self.plain_member.encoder.widths[0]} if MAIN_ENCODER in entries else {}
        return RunData(entries=entries, widths=widths, table=self._files.image_table)

    def split(self, name: str) -> Split:
        return self.data.open(self.table.of(name), MAIN_ENCODER if self.config.backbone.frozen else PIXELS)

    def probabilities(self, network: Ensemble, split: str) -> np.ndarray:
        return all_probabilities(network, self.data, self.table.of(split), device())

    @cached_property
    def given(self) -> np.ndarray:
        return self.table.of("train").labels_N

    @cached_property
    def is_wrong(self) -> np.ndarray:
        """Of each training label. Only scoring may read this."""
        truth = open_split(place_of(str(self.config.data.train)), TableOptions(None, "true_label"))
        true_names = dict(zip(truth.ids.to_pylist(), truth.labels.to_pylist(), strict=True))
        return np.array(self.summary.classes)[self.given] != np.array([true_names[id] for id in self._ids])

    def audit(self) -> dict[str, float]:
        """The scores of its `label_issues.csv`."""
        with (self.folder / "label_issues.csv").open(encoding="utf-8-sig", newline="") as file:
            by_id = {row["id"]: row for row in csv.DictReader(file)}
        rows = [by_id[id] for id in self._ids]
        return self.score_audit([row["flagged"] == "true" for row in rows], [float(r["score"]) for r in rows])

    def score_audit(self, flagged: Any, suspicion: Any) -> dict[str, float]:
        if not self.is_wrong.any():
            return {}
        return {"f1": f1_score(self.is_wrong, flagged), "auroc": roc_auc_score(self.is_wrong, suspicion)}

    def train(self, *, by_validation: bool = False, **settings: Any) -> Ensemble:
        """The last epoch of a trial, or its best on validation. `settings` are fields of `TrialSpec`."""
        shared = self.config.model_dump(include={"seed", "training", "augmentation", "metric", "speed"})
        with tempfile.TemporaryDirectory() as scratch:
            shared |= {"data": self.data, "folder": Path(scratch)}
            best, kept = -1.0, None
            for epoch in TrainingLoop(TrialSpec(**shared | settings), device()).unsaved_epochs():
                if epoch.result.score > best or not by_validation:
                    best, kept = epoch.result.score, epoch.checkpoint
        assert kept
        return Ensemble(kept.members()).eval()

    @cached_property
    def _ids(self) -> list[str]:
        return self.table.of("train").ids_N.to_pylist()
