"""A run with Ray and MLflow connected: what its steps work with, its beginning and its end."""

import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cluster.address import has_cluster
from cluster.nodes import node_resources
from cluster.session import ray_session
from coteach.auditing import locations
from coteach.auditing.examining import write_inputs
from coteach.auditing.workspace import Workspace
from coteach.core.errors import root_cause
from coteach.core.files import read_array
from coteach.core.mlflow_uris import store_uri, without_credentials
from coteach.core.storage import Location
from coteach.core.terminal import Terminal
from coteach.data.settings import ANY_TURN
from coteach.networks.specs import EnsembleSpec, MemberSpec
from coteach.quality.types import Labels
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import Ledger, TrialRecord, val_probabilities_file
from coteach.serving.mlflow_store import client_settings, connect, is_server
from orchestrator.config.schema import Config
from orchestrator.config.trials import trial_settings
from orchestrator.execution.budget import Budget
from orchestrator.execution.machines import check_gpus
from orchestrator.execution.sizer import Sizer, choose_executors, resources_of
from orchestrator.inputs import Inputs
from orchestrator.plan import time_share
from orchestrator.tracking.store_check import check_store
from orchestrator.tracking.tracker import Tracker
from search_spaces.space import Params


@dataclass
class Run(Workspace):
    config: Config
    budget: Budget
    tracker: Tracker
    sizer: Sizer
    is_joined: bool
    """Whether Ray is a cluster that was there before, and not the run's own."""
    carried: dict[str, list[TrialRecord]] = field(default_factory=dict)
    """In a warm start, by step: the earlier run's trials whose networks go on."""
    held_out_answers: dict[tuple[Location, str], np.ndarray] = field(default_factory=dict)
    """What `steps.held_out` has computed, by checkpoint and kind of images."""

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.folder.ledger)

    @property
    def val_labels_N(self) -> Labels:
        return self.table.labels_N[self.table.rows_of("val")]

    @property
    def has_symmetries_to_find(self) -> bool:
        is_known = "symmetries" in self.folder.record.notes
        return self.config.augmentation.follow_data and self.has_features and not is_known

    def member_spec(self, params: Params) -> MemberSpec:
        settings = trial_settings(self.config, params)
        chosen = next((x for x in self.encoders[1:] if x.settings == settings.encoder), self.encoder)
        shared = {name: value for name, value in settings if name in MemberSpec.model_fields}
        return MemberSpec(
            **shared | {"encoder": chosen.spec(self.manifest), "classes": len(self.table.classes)},
            learnt_any_turn=settings.augmentation.turn == ANY_TURN and not chosen.settings.frozen,
        )

    def checkpoint(self, record: TrialRecord) -> Location:
        if record.checkpoint is None:
            raise ValueError(f"The weights of {record.id} were not kept.")
        return self.folder.path / record.checkpoint

    def alone(self, record: TrialRecord, flip: bool = False, turns: bool = False) -> EnsembleSpec:
        """A trial's networks, without calibration."""
        return EnsembleSpec(checkpoints={self.checkpoint(record): 1}, flip=flip, turns=turns)

    def val_probabilities(self, record: TrialRecord) -> NDArray[np.float32]:
        return read_array(val_probabilities_file(self.folder.trials / record.id, record.best.epoch))

    def time_share(self, sweep: str) -> float:
        refits = self.config.ensemble.refit_epochs and self.table.trusted_val
        config = self.config
        audits = config.audit_folds or (config.folds_beside_teacher and not config.relabel.rounds)
        return time_share(sweep, *map(bool, (config.relabel.rounds, audits, refits)))

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Time a step, under an MLflow run of the same name.

        A step enters even if its result is stored, since a kill may have left that run open or unmade.
        """
        with super().step(name), self.tracker.child_run(name):
            yield

    @contextmanager
    def without_failing(self, part: str, loss: str) -> Iterator[None]:
        """A fault in the report would recur in every resume, and keep a run with a model from finishing."""
        self.folder.record.notes.pop(part, None)
        try:
            yield
        except OSError:  # Once the storage is mended, a resume loses nothing.
            raise
        except Exception as error:
            self.folder.check_claim()
            traceback.print_exc()
            self.folder.record.notes[part] = f"{loss}: {root_cause(error)}. The run's log has the details."


@contextmanager
def start_run(
    inputs: Inputs, folder: RunFolder, terminal: Terminal, budget: Budget | None = None
) -> Iterator[Run]:
    """Connect to MLflow and Ray, with their output in the run's log."""
    config, data = inputs.config, inputs.prepared
    name, uri = locations.model_name(config), store_uri(config.tracking_uri)
    # Without `out`, so that passing the file back with a change starts a run beside this one.
    resolved = config.model_dump(mode="json", exclude={"out"})
    resolved |= {
        "name": name,
        "tracking_uri": without_credentials(uri),
    }
    folder.save_record()
    write_inputs(folder, resolved, inputs.encoders, data, terminal)
    terminal.say(f"Run: {folder.path} (preset {config.preset}; Ray's output goes to {folder.log.name} there)")

    with (
        folder.log_on_disk() as log,
        terminal.other_output_to(log),
        client_settings(uri),
        ThreadPoolExecutor(1) as thread,
    ):
        # Creating MLflow's database and starting Ray take seconds each, so they are done together.
        connecting = thread.submit(connect, uri, name, config.experiment)
        if is_server(uri):
            connecting.result()
        is_joined = has_cluster()
        with ray_session(warn=terminal.warn):
            if config.resources.gpus_per_worker != 0:
                check_gpus(is_joined, terminal.warn)
            tracker = Tracker(connecting.result(), terminal.warn, data.content_fingerprint)
            sizer = Sizer(resources_of(config), node_resources())
            sizer.trials(1)
            shared = config, inputs.dataset, data, inputs.encoders, folder, terminal
            run = Run(
                *shared,
                *choose_executors(sizer, is_joined, terminal.say),
                budget or Budget(),
                tracker,
                sizer,
                is_joined,
            )
            resolved["backbone"] |= {"pretrained": config.backbone.is_pretrained}
            with tracker.parent_run(folder, resolved, data.manifest):
                check_store(tracker, folder.config, is_joined, terminal.warn)
                yield run
