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
