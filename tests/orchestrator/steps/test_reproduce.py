import numpy as np

from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.settings import Data
from coteach.data.sizes import Sizes
from coteach.review.session import Choice
from coteach.runs.folder import RunFolder
from coteach.runs.ledger import val_probabilities_file
from orchestrator.config.loading import load_config
from orchestrator.execution.run import start_run
from orchestrator.steps.register import register
from orchestrator.steps.scoring import Scores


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
        folder, network = RunFolder(tmp_path / str(number), {}), Network("small_cnn", Sizes(12, 12, 12))
        with start_run(config, prepared, network, folder, Terminal()) as run:
            choice = Choice({}, [], None, None, 1, 1, prepared.split("val").labels, probabilities)
            model = register(
                run,
                choice,
                Scores({}, 0, 0, archive, "2.14.1"),
                open_dataset(Data(train=folders), Terminal()),
            )
        assert (model.version, model.champion) == (number + 1, not problem)
        assert problem in folder.record.notes.get("register", "")
