"""Keep what a release offers and stores, as NAME.tar.xz beside this file. Run it once, with that release:

    python tests/releases/freeze.py NAME

The archive holds a home folder after two runs on generated images: `finished`, on a frozen backbone's
features and with corrections, and `stopped`, in stage two. `audit` is an audit's folder, with the decisions
of a review. Beside them are `offered.json`, and what the release's commands printed about them.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

# MLflow stores absolute paths. The tests replace this one with that of their copy.
ROOT = Path("/tmp/coteach-release")
COLOURS = {"green": (40, 200, 40), "=red": (200, 40, 40), "blue": (40, 40, 200)}
NETWORK = """from torch import nn


def build():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
"""
SHARED = ["--train", "data/train", "--val", "data/val", "--backbone", "network:build", "--preset", "smoke"]
SHARED += ["--set=stage_one={trials: 2, epochs: 2}", "--set=training.max_steps_per_epoch=5"]
RUNS = {
    "finished": [
        *SHARED,
        *("--name", "finished", "--test", "data/test", "--frozen", "--corrections", "corrections.csv"),
        *("--set=stage_two.trials=1", "--set=audit={folds: 2, epochs: 1}"),
    ],
    # One of its validation pictures is also a test picture.
    "stopped": [
        *SHARED,
        *("--name", "stopped", "--test", "data/overlapping", "--set=stage_two.epochs=80"),
        "--set=resources.max_concurrent_trials=1",
    ],
}
AUDIT = ["--train", "data/train", "--val", "data/val", "--backbone", "network:build", "--out", "audit"]
# Of the first four images in the queue, one is of no class, and the others get one class each.
REVIEW = """
from coteach.review.opening import open_review
from coteach.runs.stored_run import finished_folder
from orchestrator.reviewing import stored_config
from coteach.review.choices import NO_CLASS, Choice
from coteach.core.terminal import Terminal

with open_review(folder := finished_folder("audit"), stored_config(folder), Terminal()) as review:
    session = review.session
    for label, (row, _) in zip((NO_CLASS, 0, 1, 2), session.queue(4, session.is_open_N), strict=True):
        session.decide({row: Choice(label, int(session.audit.alternatives_N[row]), "priority")})
"""


def write_data():
    random, names = np.random.default_rng(0), list(COLOURS)
    for split, count in ("train", 45), ("val", 12), ("test", 9):
        for number in range(count):
            is_wrong = split == "train" and number % 5 == 0
            file = ROOT / f"data/{split}/{names[(number + is_wrong) % 3]}/{number}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            pixels = random.normal(COLOURS[names[number % 3]], 30, (8, 8, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file)
    shutil.copytree(ROOT / "data/test", ROOT / "data/overlapping")
    shutil.copy(ROOT / "data/val/green/0.png", ROOT / "data/overlapping/green/of-val.png")
    (ROOT / "corrections.csv").write_text(
        "id,given_label,suggested_label,decision\n'=red/0.png,'=red,green,accept\n"
    )
    (ROOT / "network.py").write_text(NETWORK)


def start(*words, program="from orchestrator.cli import app; app()", **options):
    command = [sys.executable, "-c", program, *map(str, words)]
    env = os.environ | {"HOME": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.Popen(command, cwd=ROOT, env=env, **options)


def stop_in_stage_two(driver):
    """With one trial ended and one under way."""
    while driver.poll() is None:
        for record in ROOT.glob("coteach/runs/stopped-*/ledger/stage_two-001.json"):
            if len(json.loads(record.read_bytes())["epochs"]) >= 2:
                driver.send_signal(signal.SIGTERM)
                return driver.wait()
        time.sleep(0.005)
    return driver.returncode


def main(name):
    import offered

    ROOT.mkdir()
    write_data()
    assert start("run", *RUNS["finished"]).wait() == 0
    assert stop_in_stage_two(start("run", *RUNS["stopped"])) == 130
    assert start("audit", *AUDIT).wait() == start(program=REVIEW).wait() == 0
    assert start("clean", "audit", "--output", "cleaned.csv").wait() == 0
    (finished,) = ROOT.glob("coteach/runs/finished-*")
    for file, words in {
        "status.json": ["status", finished, "--json"],
        "models.json": ["models", "--json"],
        "predictions.csv": ["predict", "models:/finished@champion", "data/test"],
    }.items():
        with (ROOT / file).open("w") as output:
            assert start(*words, stdout=output).wait() == 0
    (ROOT / "offered.json").write_text(json.dumps(offered.everything()))
    (ROOT / "commands.json").write_text(json.dumps(RUNS | {"audit": AUDIT}))

    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz") as archive:
        for file in sorted(ROOT.iterdir()):
            if not file.name.startswith("."):  # Libraries' caches.
                archive.add(
                    file, file.name, filter=lambda item: None if item.name.endswith("run.log") else item
                )
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(sys.argv[1])
