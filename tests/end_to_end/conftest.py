import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import STARTUP


class Machine:
    """A user's new machine: an empty home, an empty working directory, and none of our settings.

    The guard takes their place. It blocks outside contact, and lets a test see that none was tried.
    """

    def __init__(self, root):
        self.home, self.cwd, self.guard_log = root / "home", root / "cwd", root / "guard.log"
        self.home.mkdir()
        self.cwd.mkdir()
        self.tracking_uri = f"sqlite:///{self.home}/coteach/mlflow.db"
        # MLflow turns its telemetry off by itself when it sees CI's or pytest's variables.
        self.env = {name: os.environ[name] for name in ("PATH", "LANG", "RAY_TMPDIR") if name in os.environ}
        self.env |= {
            "HOME": str(self.home),
            "PYTHONPATH": str(STARTUP),
            "GUARD_LOG": str(self.guard_log),
        }
        self.native_guard_log = root / "native-guard.log"
        if sys.platform == "linux" and shutil.which("cc"):
            library = root / "guard.so"
            subprocess.run(["cc", "-shared", "-fPIC", "-o", library, STARTUP / "native_guard.c"], check=True)
            self.env |= {"LD_PRELOAD": str(library), "NATIVE_GUARD_LOG": str(self.native_guard_log)}

    def start(self, *command):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # If a shell started the tests in the background, they ignore Ctrl-C, and so would their children.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            return subprocess.Popen(list(map(str, command)), cwd=self.cwd, env=self.env, **pipes)
        finally:
            signal.signal(signal.SIGINT, before)

    def run(self, *command):
        with self.start(*command) as process:
            try:
                stdout, stderr = process.communicate(timeout=600)
            finally:
                process.kill()
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def coteach(self, *words):
        return self.run(Path(sys.executable).with_name("coteach"), *words)

    def pipeline(self, *options):
        return self.run(sys.executable, "-m", "orchestrator.pipeline", *options)


@pytest.fixture(scope="module")
def machine(request):
    """In a module that sets `COLD_WORKERS`, its Ray workers start from nothing, as a user's do."""
    with tempfile.TemporaryDirectory() as root:
        machine = Machine(Path(root))
        if getattr(request.module, "COLD_WORKERS", False):
            machine.env["COLD_WORKERS"] = "1"
        yield machine


@pytest.fixture(scope="module")
def data_options(folders):
    return ["--train", folders / "train", "--val", folders / "val", "--preset", "smoke"]
