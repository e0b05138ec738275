"""A run keeps the reading rules that it began with."""

import shutil

import pytest

from coteach.core.terminal import Terminal
from coteach.data.dataset import open_dataset
from coteach.data.prepare import prepare
from coteach.networks import trying_out as inspection
from coteach.runs.folder import RunFolder
from orchestrator.config.loading import load_config
from orchestrator.inputs import prepare_inputs
from orchestrator.run_lookup import find_run


@pytest.mark.parametrize(("rules", "side", "mean"), [(1, 224, 0.485), (2, 299, 0.5)])
def test_an_old_timm_name_is_fed_as_when_the_run_began(
    prepared, folders, tmp_path, monkeypatch, rules, side, mean
):
    monkeypatch.setattr(
        inspection, "inspect_backbone", lambda *_: (2048, b"weights", None)
    )  # Nothing is downloaded.
    settings = {"data.train": folders, "data.cache": tmp_path, "out": tmp_path / "out", "preset": "smoke"}
    config = load_config(None, (settings | {"backbone": {"name": "xception", "frozen": True}}).items())
    dataset = open_dataset(config.data, Terminal())
    _, out, identity = find_run(config, prepared, choose_network(config, dataset.sides, rules > 1), None)
    folder = RunFolder(out, identity)
    folder.record.reading_rules = rules
    folder.save_record()
    network = prepare_inputs(config, dataset, Terminal()).network
    assert (network.sizes.input, network.mean[0]) == (side, mean)


@pytest.mark.parametrize(("rules", "images"), [(1, 200), (2, 150)])
def test_a_folder_with_a_link_to_it_is_read_as_when_the_run_began(
    folders, tmp_path, monkeypatch, rules, images
):
    monkeypatch.setenv("COTEACH_STORAGE", str(tmp_path))
    root = shutil.copytree(folders, tmp_path / "data")
    (root / "train/007/more").symlink_to("../=red")
    config = load_config(None, [("data.train", root)], "smoke")
    then = open_dataset(config.data, Terminal(), is_as_first_read=rules == 1)
    data = prepare(then, 12, config.data, tmp_path / "prepared", Terminal())
    _, out, identity = find_run(config, data, choose_network(config, then.sides), None)
    folder = RunFolder(out, identity)
    folder.record.reading_rules = rules
    folder.save_record()
    now = prepare_inputs(config, open_dataset(config.data, Terminal()), Terminal())
    assert (now.data.folder, len(now.dataset.sources["train"])) == (data.folder, images)
