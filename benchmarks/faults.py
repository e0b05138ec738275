"""Kill parts of a run, and compare the outcome with that of an undisturbed run. Linux only.

    python -m benchmarks.faults driver [--kills 20]     the driver, at random moments
    python -m benchmarks.faults cluster [--runner train] a worker and a node in each stage, and MLflow

One trial runs at a time, which makes a run repeatable: every loss, accuracy, suggestion and early stop in
the ledger must be the same. The exit status is 1 if anything was lost or doubled.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import typer

from benchmarks.integrity import STEPS, epochs_of, find_damage, results_of, trials_of, worker_of
from benchmarks.loopback import NO_OUTSIDE_CONTACT, Servers, family, survivors, wait_until
from orchestrator.runs.folder import RunState
from stored_data.storage import Location, location_of

app = typer.Typer(add_completion=False)
OUTAGE_SECONDS = 60


def command(out: Location, tracking_uri: str, **settings: object) -> list[str]:
    settings = {"resources.max_concurrent_trials": 1, "resources.cpus_per_worker": 1, **settings}
    options = ["--out", str(out), "--name", out.name, "--tracking-uri", tracking_uri]
    options += [f"--set={key}={value}" for key, value in settings.items()]
    return [sys.executable, "-m", "orchestrator.pipeline", *options]


def compare(out: Location, reference: Location, tracking_uri: str) -> list[str]:
    differs = ["the ledger is not the undisturbed run's"] * (results_of(out) != results_of(reference))
    return [f"{out.name}: {problem}" for problem in (*find_damage(out, tracking_uri), *differs)]


def conclude(problems: list[str]) -> None:
    print("\n".join(problems) or "Nothing was lost or doubled.")
    raise typer.Exit(bool(problems))


def step_under_way(out: Path) -> str:
    if not (out / "ledger").exists():
        return "start-up"
    finished = RunState.read(out / "run.json").finished_steps
    return next((step for step in (*STEPS, "ensemble", "register") if step not in finished), "conclusion")


def progress(out: Path) -> int:
    """The epochs and the steps that a run has recorded."""
    if not (out / "ledger").exists():
        return 0
    steps = RunState.read(out / "run.json").finished_steps
    return len(steps) + sum(len(record.epochs) for record in trials_of(out))


@app.command()
def driver(kills: int = 20, seed: int = 0) -> None:
    """Each kill is at a random moment of the undisturbed run, counted from its progress by then."""
    settings = {"stage_one.trials": 7, "stage_one.epochs": 8, "stage_two.trials": 3, "stage_two.epochs": 3}
    settings |= {"relabel.epochs": 10, "audit.epochs": 4}
    draw, landed, problems, runs, orphans = random.Random(seed), Counter[str](), [], 0, []
    with tempfile.TemporaryDirectory() as scratch:
        uri, reference = f"sqlite:///{scratch}/mlflow.db", Path(scratch, "reference")

        def start(out: Path) -> subprocess.Popen[bytes]:
            env = os.environ | {"HOME": scratch}
            return subprocess.Popen(command(out, uri, **settings), stdout=subprocess.DEVNULL, env=env)

        process, started, reached_at = start(reference), time.monotonic(), dict[int, float]()
        while process.poll() is None:
            reached_at.setdefault(progress(reference), time.monotonic() - started)
            time.sleep(0.1)
        seconds = time.monotonic() - started

        while landed.total() < kills and not process.wait():
            runs += 1
            out = Path(scratch, f"run-{runs}")
            for moment in sorted(draw.uniform(0, seconds) for _ in range(min(5, kills - landed.total()))):
                mark, process = max(n for n, at in reached_at.items() if at <= moment or not n), start(out)
                wait_until(lambda: progress(out) >= mark or process.poll() is not None)  # noqa: B023
                time.sleep(max(0, moment - reached_at[mark]))
                orphans += family(process.pid)
                process.kill()
                if process.wait() == -signal.SIGKILL and not (out / "summary.json").exists():
                    landed[step_under_way(out)] += 1
            if not (process := start(out)).wait():
                problems += compare(out, reference, uri)
        wait_until(lambda: not survivors(orphans), 120)
    print(f"{landed.total()} kills in {runs} runs of {seconds:.0f} s, in: {dict(landed)}")
    conclude(problems + [f"a run ended with the status {process.returncode}"] * bool(process.returncode))


@app.command()
def cluster(runner: str = "actor") -> None:
    os.environ.update(NO_OUTSIDE_CONTACT)
    settings: dict[str, object] = {"resources.runner": runner, "stage_one.early_stopping.enabled": False}
    settings |= {"stage_one.trials": 3, "stage_one.epochs": 20, "stage_two.trials": 4, "stage_two.epochs": 20}
    # A drained node must go before its trial can finish.
    with Servers({"RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "1"}) as servers:
        options, uri = servers.start_s3("runs"), servers.tracking_uri
        servers.start_mlflow()
        servers.start_head()
        servers.start_nodes("a", "b")
        servers.wait_for_mlflow()
        reference, out = (location_of(f"s3://runs/{name}?{options}") for name in ("reference", "disturbed"))
        job = servers.ray_job("submit", "--", *command(reference, uri, **settings))
        output, _ = job.communicate()
        if job.returncode:
            conclude([output])

        job = servers.ray_job("submit", "--", *command(out, uri, **settings))
        for step in "stage_one", "stage_two":
            for number, victim in enumerate(["killed worker", "killed node", "drained node"]):
                seconds = strike(servers, out, f"{step}-{number:03d}", victim)
                print(f"{step}: a {victim} held its trial up for {seconds:.0f} s", flush=True)
        before = sum(len(record.epochs) for record in trials_of(out))
        servers.kill("mlflow")
        time.sleep(OUTAGE_SECONDS)
        epochs = sum(len(record.epochs) for record in trials_of(out)) - before
        print(f"{epochs} epochs were trained while MLflow was down for {OUTAGE_SECONDS} s")
        servers.start_mlflow()
        output, _ = job.communicate()
        conclude([output] if job.returncode else compare(out, reference, uri))


def strike(servers: Servers, out: Location, trial: str, victim: str) -> float:
    """Kill a trial's worker or node, and replace the node. Returns the seconds until it trains again."""
    wait_until(lambda: epochs_of(out, trial) >= 3)
    worker, killed_at = worker_of(out, trial), time.time()
    if victim == "killed worker":
        os.kill(worker, signal.SIGKILL)
    else:
        node = servers.node_of(worker)
        if victim == "drained node":  # As when a pod is evicted.
            servers.running[node].terminate()
            servers.running[node].wait()
        servers.kill(node)
        servers.start_nodes(f"{node}+")
    wait_until(lambda: worker_of(out, trial) != worker)
    return time.time() - killed_at


if __name__ == "__main__":
    app()
