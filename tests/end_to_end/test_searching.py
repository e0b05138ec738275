"""A sweep over a user's own loss, several encoders and a setting of the optimiser, from a config file."""

import json

import numpy as np
import onnxruntime
import pytest

import coteach as api
from coteach.networks.checkpoints import Checkpoint
from coteach.runs.ledger import Ledger
from tests.photographs import PATCHES, photograph, write_photographs

CONFIG = """
preset: smoke
training: {max_steps_per_epoch: 3}
teacher: {enabled: false}
relabel: {rounds: 1, trials: 1, epochs: 1}
stage_two: {trials: 1, epochs: 1, space: {training.momentum: [0.5]}}
stage_one:
  trials: 5
  epochs: 2
  space:
    loss.function: tests.factories:generalised_cross_entropy
    loss.params.q: {low: 0.2, high: 0.9}
    training.weight_decay: {low: 1.0e-5, high: 1.0e-3, log: true}
    encoder:
      - {name: "tests.factories:patches", image_size: 24}
      - {name: small_cnn, image_size: 16}
"""


def test_each_trial_has_the_encoder_and_the_loss_that_were_drawn_for_it(coteach, cluster, tmp_path):
    photos, out = write_photographs(tmp_path / "insects"), tmp_path / "run"
    (tmp_path / "search.yaml").write_text(CONFIG)
    data = "--train", photos / "train.csv", "--val", photos / "val", f"--set=data.cache={tmp_path / 'cache'}"
    store = f"sqlite:///{tmp_path}/mlflow.db"
    command = "run", tmp_path / "search.yaml", *data, *PATCHES, "--frozen", "--out", out
    coteach(*command, "--tracking-uri", store)

    trials = Ledger(out / "ledger").trials("stage_one")
    assert {json.loads(x.params["encoder"])["image_size"] for x in trials} == {16, 24}
    assert len({x.params["loss.params.q"] for x in trials}) == len(trials) == 5
    for trial in (x for x in trials if x.checkpoint):
        (member,) = Checkpoint.load(out / trial.checkpoint).members()
        wanted, encoder = json.loads(trial.params["encoder"]), member.spec.encoder
        assert (encoder.backbone, encoder.input_size) == (wanted["name"], wanted["image_size"])
        assert member.spec.loss.params == {"q": trial.params["loss.params.q"]}

    summary = json.loads((out / "summary.json").read_bytes())
    assert all(summary["results"][step]["trials"] for step in ("baseline", "stage_two", "relabel"))
    assert not any("failed" in note or "lacks" in note for note in summary["notes"])
    picture = photograph(1, 901, (48, 48))
    answer = api.load_model(summary["model"]["uri"], store).predict(picture)
    coteach("export", summary["model"]["uri"], "--tracking-uri", store, "--output", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (probabilities,) = session.run(["probabilities"], {"images": np.asarray(picture)[None]})[0]
    assert probabilities.max() == pytest.approx(answer.confidence[0], abs=1e-3)
