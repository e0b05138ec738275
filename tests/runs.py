"""Runs and workspaces for the tests of single steps."""

from functools import partial

from coteach.auditing.examining import read_dataset, write_inputs
from coteach.auditing.workspace import Workspace
from coteach.core.executor import LocalExecutor
from coteach.core.terminal import Terminal
from coteach.data.sizes import ImageStatistics
from coteach.networks.choosing import choose_encoder
from coteach.runs.folder import RunFolder
from coteach.runs.record import RunRecord
from orchestrator.execution.budget import Budget
from orchestrator.execution.run import Run, start_run
from orchestrator.inputs import Inputs, prepare_inputs
from orchestrator.run_lookup import record_of


def plain_inputs(config, prepared, dataset=None):
    """Prepared images of 12 pixels, for the built-in network."""
    encoder = choose_encoder(config.main_encoder, config.data, ImageStatistics(12, 12))
    return Inputs(config, dataset, [encoder], prepared, None)


def started(config, prepared, path, dataset=None):
    """With Ray and MLflow."""
    return start_run(plain_inputs(config, prepared, dataset), RunFolder(path, RunRecord()), Terminal())


def without_ray(config, path):
    """A run whose jobs work in this process. It has no tracker, so its steps are only timed."""
    terminal, here = Terminal(), LocalExecutor(1, False)
    inputs = prepare_inputs(config, read_dataset(config, terminal), terminal)
    folder = RunFolder(path, record_of(inputs))
    write_inputs(folder, config.model_dump(mode="json"), inputs.encoders, inputs.prepared, terminal)
    run = Run(
        config,
        inputs.dataset,
        inputs.prepared,
        inputs.encoders,
        folder,
        terminal,
        here,
        here,
        Budget(),
        None,
        None,
        False,
    )
    run.step = partial(Workspace.step, run)
    return run
