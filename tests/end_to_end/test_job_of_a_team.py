"""Jobs on a Ray head with two nodes: the example of a user's own search, and predictions from and to S3."""

import io
import json
import re
from contextlib import suppress

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from benchmarks.loopback import Servers, wait_until
from coteach.core.storage import location_of
from coteach.runs.ledger import Ledger
from tests.support import COLOURS, REPOSITORY, STARTUP, picture

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servers():
    with Servers({"PYTHONPATH": str(STARTUP)}) as servers:
        servers.s3_options = servers.start_s3("data")
        servers.start_head()
        servers.start_nodes("a", "b")
        yield servers


@pytest.fixture(scope="module")
def root(servers, folders, tmp_path_factory):
    root = tmp_path_factory.mktemp("team")
    command = [
        "python",
        "-m",
        "orchestrator.pipeline",
        "search.yaml",
        "--train",
        folders,
        "--preset",
        "smoke",
    ]
    command += ["--out", root / "out", "--tracking-uri", f"sqlite:///{root}/mlflow.db"]
    command += [f"--set=data.cache={root}/cache", "--set=relabel.rounds=0", "--set=stage_two.trials=1"]
    job = servers.ray_job("submit", "--working-dir", REPOSITORY / "examples/own_search", "--", *command)
    output = job.communicate(timeout=600)[0]
    assert job.returncode == 0, output
    return root


def test_the_examples_loss_and_encoder_are_searched(root):
    trials = Ledger(root / "out/ledger").trials("stage_one")
    assert {x.state for x in trials} == {"finished"} and len({x.params["loss.params.q"] for x in trials}) == 3
    assert {json.loads(x.params["encoder"])["name"] for x in trials} == {"parts:narrow_network", "small_cnn"}


def kill_a_busy_worker(servers):
    """Ray names a worker's process after its task. Only those with a home of our two nodes are looked at."""
    homes = {str(servers.root / name) for name in "ab"}
    for process in psutil.process_iter(["environ", "cmdline"], ad_value={}):
        title = " ".join(process.info["cmdline"])
        if process.info["environ"].get("HOME") in homes and re.match("ray::(?!IDLE|Job)", title):
            with suppress(psutil.NoSuchProcess):
                process.kill()
                return True
    return False


def test_a_worker_that_is_killed_while_predicting_loses_no_row_and_doubles_none(servers, root):
    names, count = list(COLOURS), 20_000
    pictures = [picture(COLOURS[names[number % 3]], seed=number) for number in range(30)]
    ids = [f"{number}.png" for number in range(count)]
    table = pa.table({"image": [{"bytes": pictures[n % 30], "path": id} for n, id in enumerate(ids)]})
    source, target = (
        location_of(f"s3://data/{x}.parquet?{servers.s3_options}") for x in ("images", "answers")
    )
    pq.write_table(table, content := io.BytesIO(), row_group_size=1000)
    source.write_bytes(content.getvalue())

    command = "coteach", "predict", "models:/colours/1", source, "--output", target
    job = servers.ray_job("submit", "--", *command, "--tracking-uri", f"sqlite:///{root}/mlflow.db")
    wait_until(lambda: job.poll() is not None or kill_a_busy_worker(servers))
    assert job.poll() is None, job.stdout.read()
    output = job.communicate(timeout=600)[0]
    assert job.returncode == 0 and re.search("20,000 of 20,000 images, on the Ray cluster", output), output
    answers = pq.read_table(io.BytesIO(target.read_bytes())).to_pydict()
    assert answers["id"] == ids and answers["label"] == [names[number % 3] for number in range(count)]
