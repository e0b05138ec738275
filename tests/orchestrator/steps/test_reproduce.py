import numpy as np

from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.settings import Data
from coteach.runs.ledger import val_probabilities_file
from orchestrator.config.loading import load_config
from orchestrator.steps.ensemble import FinalModel
from orchestrator.steps.register import register
from orchestrator.steps.scoring import Scores
from tests.runs import started


def test_champion_waits_for_a_model_that_loads_and_answers_as_in_training(
    cluster, trial, uri, prepared, folders, tmp_path
):
    config = load_config(None, {"tracking_uri": uri, "name": "probation"}.items())
    program, expected = (
        (trial / "model/artifacts/ensemble.pt2").read_bytes(),
        np.load(val_probabilities_file(trial, 3)),
    )
    cases = {
        "does not load": (b"x", expected),
        "differ on 30 of 30": (program, np.roll(expected, 1, 1)),
        "": (program, expected),
    }
    for number, (problem, (archive, probabilities)) in enumerate(cases.items()):
        with started(
            config, prepared, tmp_path / str(number), open_dataset(Data(train=folders), Terminal())
        ) as run:
            choice = FinalModel(
                {}, [], None, None, 1, 1, run.val_labels_N, probabilities.max(1), probabilities, "baseline"
            )
            model = register(run, choice, Scores(archive, "2.14.1", {}, None, {}))
        assert (model.version, model.champion) == (number + 1, not problem)
        assert problem in run.folder.record.notes.get("register", "")
