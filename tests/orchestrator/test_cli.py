import subprocess
import sys

import pytest

import coteach

HELP = """
import sys
from orchestrator.cli import app
app(["--help"], standalone_mode=False)
print(sorted({"mlflow", "numpy", "optuna", "pydantic", "ray", "torch"} & set(sys.modules)))
"""


def test_help_lists_the_commands_without_loading_a_heavy_package():
    shown = subprocess.run([sys.executable, "-c", HELP], capture_output=True, text=True, check=True).stdout
    assert all(command in shown for command in ("predict", "promote", "export", "status", "report"))
    assert shown.endswith("[]\n")


def test_the_python_api_refuses_what_the_command_refuses(tmp_path):
    with pytest.raises(coteach.InputError, match="no option 'trian'"):
        coteach.run(trian=tmp_path)
    with pytest.raises(coteach.InputError, match="absent does not exist"):
        coteach.run(train=tmp_path / "absent", preset="smoke", seed=0, quiet=True)


@pytest.mark.parametrize("flag", ["--train", "--val", "--test", "--pre-clean"])
def test_a_second_dataset_does_not_replace_the_first_in_silence(coteach, flag):
    refusal = coteach("run", flag, "a.csv", flag, "b.csv", status=2).stderr
    assert f"{flag} takes one path, but got a.csv and b.csv" in refusal


def test_a_switch_that_is_turned_off_overrules_the_config_file(tmp_path):
    (file := tmp_path / "run.yaml").write_text(
        "backbone: {pretrained: true, frozen: true}\ndata: {train: absent}"
    )
    with pytest.raises(coteach.InputError, match="no pretrained weights"):
        coteach.run(file, preset="smoke", frozen=False)
    with pytest.raises(coteach.InputError, match="absent does not exist"):
        coteach.run(file, preset="smoke", frozen=False, pretrained=False)


def test_a_switch_that_is_not_given_leaves_the_config_file_alone(coteach, tmp_path):
    (file := tmp_path / "run.yaml").write_text(
        "backbone: {name: small_cnn, pretrained: true}\ndata: {train: absent}"
    )
    assert "no pretrained weights" in coteach("check", file, status=2).stderr
    assert "absent does not exist" in coteach("check", file, "--no-pretrained", status=2).stderr


def test_the_pipeline_loads_neither_ray_nor_mlflow_before_it_has_to_train():
    script = (
        "import sys, orchestrator.pipeline; sys.exit(bool({'ray', 'mlflow', 'torch'} & sys.modules.keys()))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_killed_driver_is_an_error_though_a_helper_of_it_holds_the_output_open(
    tmp_path, monkeypatch, capsys
):
    kills = "import os, subprocess; subprocess.Popen(['sleep', '600']); "
    kills += "print('starting', flush=True); os.kill(os.getpid(), 9)"
    (tmp_path / "fatal_network.py").write_text(kills)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(coteach.RunError, match="ended with the status -9"):
        coteach.run(backbone="fatal_network:build")
    assert "starting" in capsys.readouterr().out
