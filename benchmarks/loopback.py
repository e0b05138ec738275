"""Real servers on this machine's loopback interface: Ray nodes, MLflow on PostgreSQL, and S3 (moto).

The tests and the fault benchmark share them. Each has its own home folder, so no two nodes share a cache.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

BIN = Path(sys.executable).parent
NO_OUTSIDE_CONTACT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DO_NOT_TRACK": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
}
# Ray would swap 127.0.0.1 for the machine's outward address.
HEAD = "127.0.0.2"


def wait_until(condition: Callable[[], Any], seconds: float = 600) -> Any:
    gives_up = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > gives_up:
            raise TimeoutError(f"Waited {seconds:g} s in vain.")
        time.sleep(0.1)
    return result


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port: int, host: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex((host, port))


def family(pid: int) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def kill_all(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def survivors(processes: list[psutil.Process]) -> list[psutil.Process]:
    alive = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            alive += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return alive


def postgres_folder() -> Path | None:
    """Debian keeps the server's programs off the PATH."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True), shutil.which("initdb")]
    return Path(found[0]).resolve().parent if found[0] else None


class Servers:
    def __init__(self, env: Mapping[str, str] = {}) -> None:
        # Short, because Ray's socket paths are limited to 107 characters.
        self.root = Path(tempfile.mkdtemp(prefix="lb"))
        self.root.chmod(0o755)
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._ports = {name: free_port() for name in ("s3", "postgres", "mlflow", "gcs", "dashboard")}
        self.tracking_uri = f"http://127.0.0.1:{self._ports['mlflow']}"
        self.s3_address = f"127.0.0.1:{self._ports['s3']}"
        self.env = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "AWS_ENDPOINT_URL": f"http://{self.s3_address}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            **NO_OUTSIDE_CONTACT,
            **env,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for name in reversed(list(self.running)):
            self.kill(name)
        shutil.rmtree(self.root, ignore_errors=True)

    def home(self, name: str) -> Path:
        (self.root / name).mkdir(exist_ok=True)
        # Without this file, a Ray head probes the clouds' metadata addresses.
        (self.root / name / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        return self.root / name

    def kill(self, name: str) -> None:
        """With no warning, as when a machine loses power."""
        server = self.running.pop(name)
        kill_all(family(server.pid))
        server.wait()
        # What it started meanwhile is no longer in its family, but still has its home.
        home, processes = str(self.root / name), psutil.process_iter(["environ"], ad_value={})
        kill_all([process for process in processes if process.info["environ"].get("HOME") == home])

    def start_s3(self, bucket: str) -> str:
        """Returns the options that an s3:// URI needs to reach it."""
        import boto3

        self._start("s3", "moto_server", "-H", "127.0.0.1", "-p", self._ports["s3"])
        self._wait_for("s3")
        keys = {"aws_access_key_id": "testing", "aws_secret_access_key": "testing"}
        endpoint = self.env["AWS_ENDPOINT_URL"]
        boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys).create_bucket(Bucket=bucket)
        return f"endpoint_override={self.s3_address}&scheme=http"

    def start_mlflow(self, on_postgres: bool = True) -> None:
        """Also starts it again, on the same database and port. See `wait_for_mlflow`."""
        if on_postgres and "postgres" not in self.running:
            self._start_postgres()
        store = f"postgresql+psycopg2://mlflow@127.0.0.1:{self._ports['postgres']}/postgres"
        store = store if on_postgres else "sqlite:///mlflow.db"
        options = ["--backend-store-uri", store, "--artifacts-destination", self.home("mlflow") / "artifacts"]
        options += ["--host", "127.0.0.1", "--port", self._ports["mlflow"], "--workers", 1]
        self._start("mlflow", "mlflow", "server", *options, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")

    def wait_for_mlflow(self) -> None:
        self._wait_for("mlflow")

    def start_head(self) -> None:
        """With no CPU for trials, as a head usually is."""
        ports = "--port", self._ports["gcs"], "--dashboard-port", self._ports["dashboard"]
        self._start_ray("head", HEAD, 0, "--head", *ports, "--ray-client-server-port", free_port())
        self._wait_until_started("head")

    def start_nodes(self, *names: str, **env: str) -> None:
        """With one CPU each."""
        for name in names:
            host = f"127.0.0.{len(list(self.root.glob('*.log'))) + 3}"
            self._start_ray(name, host, 1, "--address", f"{HEAD}:{self._ports['gcs']}", **env)
        for name in names:
            self._wait_until_started(name)

    def node_of(self, pid: int) -> str:
        return Path(psutil.Process(pid).environ()["HOME"]).name

    def ray_job(self, command: str, *arguments: object) -> "subprocess.Popen[str]":
        """`ray job COMMAND`, as a user runs it. All of its output is in `stdout`."""
        address = f"http://127.0.0.1:{self._ports['dashboard']}"
        return subprocess.Popen(
            ["ray", "job", command, "--address", address, *map(str, arguments)],
            env=self.env | {"HOME": str(self.home("user"))},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def _start_ray(self, name: str, host: str, cpus: int, *options: object, **env: str) -> None:
        sizes = "--num-cpus", cpus, "--num-gpus", 0, "--object-store-memory", 200 << 20
        # By default the nodes of one machine would want the same ports.
        ports = "--dashboard-agent-listen-port", free_port(), "--min-worker-port", 0, "--max-worker-port", 0
        command = "ray", "start", "--block", "--node-ip-address", host, *sizes, *ports, *options
        # Nodes that share this folder delete each other's copies of a job's working directory.
        self._start(name, *command, "--temp-dir", self.home(name), PYTHONUNBUFFERED="1", **env)

    def _start_postgres(self) -> None:
        programs, home = postgres_folder() or Path(), self.home("postgres")
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        if user:
            shutil.chown(home, user)
        initdb = [str(programs / "initdb"), "-D", "data", "-U", "mlflow", "-A", "trust", "-E", "UTF8", "-N"]
        subprocess.run(initdb, cwd=home, user=user, check=True, capture_output=True)
        options = "-D", "data", "-h", "127.0.0.1", "-p", self._ports["postgres"], "-k", home
        self._start("postgres", programs / "postgres", *options, user=user)
        self._wait_for("postgres")

    def _start(self, name: str, *command: object, user: str | None = None, **env: str) -> None:
        with (self.root / f"{name}.log").open("wb") as log:
            self.running[name] = subprocess.Popen(
                list(map(str, command)),
                cwd=self.home(name),
                env=self.env | {"HOME": str(self.home(name))} | env,
                user=user,
                stdout=log,
                stderr=log,
            )

    def _wait_for(self, name: str) -> None:
        wait_until(lambda: self._output(name) is not None and is_listening(self._ports[name]))

    def _wait_until_started(self, name: str) -> None:
        wait_until(lambda: "Ray runtime started" in self._output(name))

    def _output(self, name: str) -> str:
        output = (self.root / f"{name}.log").read_text()
        if self.running[name].poll() is not None:
            raise RuntimeError(f"{name} has ended:\n{output}")
        return output
