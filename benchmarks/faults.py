"""Kill parts of a run, and compare the outcome with that of an undisturbed run. Linux only.

    python -m benchmarks.faults driver [--kills 20] [--frozen]    the driver, in every step
    python -m benchmarks.faults cluster [--runner train]          workers, nodes and MLflow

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
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import typer

from benchmarks.accuracy import packed
from benchmarks.integrity import epochs_of, find_damage, results_of, trials_of, worker_of
from benchmarks.loopback import NO_OUTSIDE_CONTACT, Servers, family, survivors, wait_until
from coteach.core.storage import Location, location_of
from coteach.runs.record import RunRecord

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


def finished_steps(out: Path) -> list[str]:
    return list(RunRecord.read(out / "run.json").finished_steps) if (out / "run.json").exists() else []


@app.command()
def driver(kills: int = 20, frozen: bool = False, seed: int = 0) -> None:
    """A run is killed once in each step, at a random moment of it. A frozen one has features and teachers."""
    settings: dict[str, object] = {"stage_one.trials": 7, "stage_one.epochs": 8, "stage_two.trials": 3}
    settings |= {"stage_two.epochs": 3, "relabel.epochs": 10, "audit.epochs": 4, "baseline.trials": 1}
    settings["speed.report_seconds"] = 0.3  # Epochs are saved a few at a time, as a GPU's would be.
    if frozen:
        settings |= {
            "backbone.name": packed.BACKBONE,
            "backbone.frozen": True,
            "data.image_size": packed.SIDE,
        }
    draw, landed, problems, runs, orphans = random.Random(seed), Counter[str](), [], 0, []
    with tempfile.TemporaryDirectory() as scratch:
        uri, reference = f"sqlite:///{scratch}/mlflow.db", Path(scratch, "reference")

        def start(out: Path) -> subprocess.Popen[bytes]:
            words = command(out, uri, **settings, **{"data.cache": f"{out}-cache"})
            return subprocess.Popen(words, stdout=subprocess.DEVNULL, env=os.environ | {"HOME": scratch})

        process, began_at = start(reference), {0: time.monotonic()}
        while process.poll() is None:
            began_at.setdefault(len(finished_steps(reference)), time.monotonic())
            time.sleep(0.05)
        lengths = dict(zip(began_at, np.diff([*began_at.values(), time.monotonic()]), strict=True))
        steps = [*finished_steps(reference), "conclusion"]

        while landed.total() < kills and not process.wait():
            out = Path(scratch, f"run-{(runs := runs + 1)}")
            for number, seconds in lengths.items():
                if landed.total() == kills or (out / "summary.json").exists():
                    break
                process = start(out)
                wait_until(lambda: len(finished_steps(out)) >= number or process.poll() is not None)  # noqa: B023
                time.sleep(draw.uniform(0, seconds))
                with suppress(psutil.NoSuchProcess):
                    orphans += family(process.pid)
                process.kill()
                if process.wait() > 0:
                    problems.append(f"{out.name}: a driver ended with the status {process.returncode}")
                elif not (out / "summary.json").exists():
                    landed[steps[len(finished_steps(out))]] += 1
            if not (process := start(out)).wait():
                problems += compare(out, reference, uri)
            print(f"{landed.total()} kills in {runs} runs, in: {dict(landed)}", *problems, flush=True)
        wait_until(lambda: not survivors(orphans), 120)
    conclude(problems + [f"a run ended with the status {process.returncode}"] * bool(process.returncode))


@app.command()
def cluster(runner: str = "actor") -> None:
    os.environ.update(NO_OUTSIDE_CONTACT)
    settings: dict[str, object] = {"resources.runner": runner, "stage_one.early_stopping.enabled": False}
    settings |= {"stage_one.trials": 3, "stage_one.epochs": 20, "stage_two.trials": 4, "stage_two.epochs": 20}
    settings |= {"stage_two.give_up": False, "speed.report_seconds": 0, "relabel.rounds": 0, "audit.folds": 0}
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
