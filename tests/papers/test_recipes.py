"""Each `paper-*` preset, end to end, with few steps."""

import json

import pytest

from benchmarks.papers import cifar
from benchmarks.papers.study import Bench
from coteach.runs.stored_run import open_run
from orchestrator.config.loading import load_config
from orchestrator.steps.stage_one import stage_one_schedule
from search_spaces.presets import PAPER, PRESETS
from tests import published
from trainables.engine.optimiser import rate_share

SHORT = [
    *("stage_one.epochs=1", "stage_one.warmup_steps=1", "stage_two.epochs=1", "stage_two.trials=1"),
    *("training.batch_size=8", "training.max_steps_per_epoch=1", "data.image_size=32"),
    "backbone.pretrained=false",  # The tests download nothing.
]


@pytest.mark.parametrize("preset", [name for name in PRESETS if name.startswith(PAPER)])
@pytest.mark.slow
def test_a_recipe_runs_on_its_dataset_with_none_of_our_additions(
    preset, coteach, cluster, tmp_path, monkeypatch
):
    dataset, root = preset.split("-")[1], tmp_path / "data"
    if dataset.startswith("cifar"):
        published.write_cifar(root, dataset.upper(), monkeypatch)
    else:
        getattr(published, f"write_{dataset}")(root)
    settings = [f"--set={setting}" for setting in SHORT]
    if preset != "paper-cifar10":  # The large networks take a minute each, and have tests of their own.
        settings += ["--backbone", "small_cnn"]
    coteach("run", "--preset", preset, "--train", root, "--out", tmp_path / "out", *settings)

    summary, trials = (
        json.loads((tmp_path / "out/summary.json").read_text()),
        open_run(tmp_path / "out").trials,
    )
    assert list(trials) == ["baseline", "stage_one", "stage_two"]
    assert all(result["test_accuracy"] is not None for result in summary["results"].values())
    assert summary["trusted_val"] == (dataset != "animal10n")
    first, second = trials["stage_one"]
    assert first.params == second.params and first.seed != second.seed and len(first.epochs) == 2
    compression = "dropout" if preset.endswith("dropout") else "nested"
    assert {"compression": compression, "t1": 1, "t2": 1}.items() <= first.params.items()
    assert set(trials["stage_two"][0].parents) == {first.id, second.id}


@pytest.mark.parametrize(
    ("preset", "images", "warm", "drops", "factor"),
    [
        ("paper-cifar10", 45_000, 18, (100, 150), 0.1),
        ("paper-clothing1m", 259_000, 3, (10,), 0.1),
        ("paper-animal10n", 45_000, 18, (50, 75), 0.2),
    ],
)
def test_the_rate_warms_up_before_the_papers_epochs_and_drops_at_them(preset, images, warm, drops, factor):
    config = load_config(None, [("preset", preset)])
    (epochs, schedule), steps = stage_one_schedule(config, images), config.training.steps_an_epoch(images)

    def rate(step):
        return rate_share(schedule, step, epochs * steps)

    assert epochs == warm + config.stage_one.epochs and 6000 <= warm * steps < 6000 + steps
    assert rate(0) < 0.001 and rate(warm * steps // 2) == pytest.approx(0.5, abs=0.01)
    for number, epoch in enumerate(drops):
        at = (warm + epoch) * steps
        assert [rate(at - 1), rate(at + 1)] == pytest.approx([factor**number, factor ** (number + 1)])


@pytest.mark.slow
def test_the_cifar_study_runs_the_cells_that_are_selected_and_marks_the_rest(cluster, tmp_path, monkeypatch):
    classes = ["airplane", "automobile", "bird", "cat", "deer", "dog", "horse", "truck"]
    root = published.write_cifar(tmp_path / "data", "CIFAR10", monkeypatch, classes, images=16)
    settings = [*SHORT, "backbone.name=small_cnn", "stage_one.trials=2", "relabel.rounds=0", "audit.folds=0"]
    only = "cifar10-asym40-nested-pre-cleaned"
    bench = Bench(tmp_path, tmp_path, cifar10=root, only=only, on_cpu=True, settings=settings)
    cells = cifar.run(bench).figures["cells"]
    summary = json.loads((tmp_path / "runs" / only / "summary.json").read_text())
    measured = summary["results"]["stage_two"]["test_accuracy"]
    assert cells.pop(only) == {"measured": measured, "published": 0.942, "not_run": None}
    assert "Synthetic noise (class_map)" in summary["notes"][0] and "Pre-Cleaning" in summary["notes"][1]
    assert all(cell["measured"] is None and cell["not_run"] for cell in cells.values())
