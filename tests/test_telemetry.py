"""Libraries that contact their makers are told not to, before they load."""

import os
import subprocess
import sys

import pytest

from tests.support import REPOSITORY

# It ends the process at the library's first import, so the library never loads.
AT_FIRST_IMPORT = """
import importlib, os, sys
module, library, variable = sys.argv[1:]

def report(event, arguments):
    if event == "import" and arguments[0] == library:
        print(os.environ.get(variable), flush=True)
        os._exit(0)

sys.addaudithook(report)
importlib.import_module(module)
__import__(library)
"""


@pytest.mark.parametrize(
    ("module", "library", "variable", "value"),
    [
        ("coteach.serving.onnx_export", "onnxruntime", "ORT_DISABLE_TELEMETRY", "1"),
        ("coteach", "onnxruntime", "ORT_DISABLE_TELEMETRY", "1"),
        ("coteach", "mlflow", "MLFLOW_DISABLE_TELEMETRY", "true"),
    ],
)
def test_telemetry_is_off_before_the_library_loads(module, library, variable, value):
    assert (
        os.environ[variable] == value
        and f"{variable}={value}" in (REPOSITORY / "cluster/deploy/Dockerfile").read_text()
    )
    unset = {name: text for name, text in os.environ.items() if name != variable}
    command = [sys.executable, "-c", AT_FIRST_IMPORT, module, library, variable]
    assert subprocess.check_output(command, env=unset, text=True) == f"{value}\n"
