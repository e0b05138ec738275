"""Files that would take gigabytes or never end are refused, in a process with a cap on memory and time."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from orchestrator.config.loading import load_config
from tests.support import REPOSITORY, open_source, write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Each file gets 10 s of CPU time, and all of them 500 MB beyond what the imports took.
CAPPED = """
import json, resource, signal, sys
from pathlib import Path
import pyarrow
from orchestrator.config.loading import load_config
from coteach.core.errors import InputError
from tests.support import open_source

pyarrow.set_memory_pool(pyarrow.system_memory_pool())
status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
resource.setrlimit(resource.RLIMIT_DATA, (int(status["VmData"].split()[0]) * 1024 + (500 << 20),) * 2)
outcomes = {}
for file in sorted(Path(sys.argv[1]).iterdir()):
    signal.setitimer(signal.ITIMER_PROF, 10)
    try:
        found = load_config(file) if file.suffix == ".yaml" else sum(1 for _ in open_source(file).contents())
        outcomes[file.name] = f"read {found}"
    except InputError as error:
        outcomes[file.name] = str(error)
print(json.dumps(outcomes))
"""
ROW = "path,label,note\n1.png,cat,"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
REFUSED = {
    "aliases.yaml": (LAUGHS, "limit of 50,000 values"),
    "merges.yaml": (
        "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 15)),
        "limit",
    ),
    "long-aliases.yaml": (f"a: &a {'x' * 200_000}\nseed: [{'*a, ' * 9000}]", "1,000,000 characters"),
    "itself.yaml": ("data: &data {train: *data}", "an alias is inside"),
    "deep.yaml": ("seed: " + "[" * 100_000, "limit of 32 levels"),
    "many-keys.yaml": ("".join(f"k{n}: 1\n" for n in range(5000)), "and 4,980 more"),
    "deep.jsonl": ('{"image": "1.png", "label": ' + "[" * 100_000, "limit of 100 levels"),
    "just-too-deep.jsonl": (
        '{"image": "1.png", "label": 1, "x": ' + "[" * 100 + "]" * 100 + "}",
        "limit of 100 levels",
    ),
    "long-label.csv": (f"path,label\n1.png,{'x' * 1_000_000}", "label of image 1 in"),
    "long-header.csv": ("x" * 200_000, "has no column"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("huge"), {name: text for name, (text, _) in REFUSED.items()})
    for name in "line.csv", "line.jsonl", "large.yaml":
        with (folder / name).open("wb") as file:
            file.write(b"x" * 40_000_000)
            file.truncate(1 << 30)  # The rest takes no disk.
    write_files(folder, {"cell.csv": ROW + '"' + ("x" * 999 + "\n") * 200_000 + '"'})
    random, schema = np.random.default_rng(0), pa.schema({"image": pa.binary(), "label": pa.int64()})
    images = pa.table([[random.bytes(3_000_000) for _ in range(10)], [0, 1] * 5], schema=schema)
    with pq.ParquetWriter(folder / "photos.parquet", schema, compression="none") as writer:
        for _ in range(20):
            writer.write_table(images)
    try:
        return json.loads(subprocess.check_output([sys.executable, "-c", CAPPED, folder], cwd=REPOSITORY))
    finally:
        shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *((name, words) for name, (_, words) in REFUSED.items()),
        *((name, "limit of 32,000,000 characters") for name in ("line.csv", "line.jsonl", "cell.csv")),
        ("large.yaml", "limit of 1,000,000 bytes"),
    ],
)
def test_the_refusal_is_short_and_names_the_limit(outcomes, name, words):
    assert words in outcomes[name] and len(outcomes[name]) < 1500


def test_600_mb_of_photographs_in_parquet_are_read_within_the_cap(outcomes):
    assert outcomes["photos.parquet"] == "read 200"


def test_what_users_really_bring_is_within_the_limits(tmp_path):
    pairs = "".join(f"  - [class number {n}, class number {n + 1}]\n" for n in range(5000))
    files = {
        "map.yaml": f"noise:\n kind: class_map\n class_map:\n{pairs}"
        "stage_one: &same {trials: 3}\nstage_two: *same",
        "photo.csv": ROW + "A" * 20_000_000,
        "nested.jsonl": '{"image": "1.png", "label": 1, "x": ' + "[" * 99 + "]" * 99 + "}",
    }
    write_files(tmp_path, files)
    config = load_config(tmp_path / "map.yaml")
    assert (len(config.noise.class_map), config.stage_two.trials) == (5000, 3)
    assert len(open_source(tmp_path / "photo.csv")) == len(open_source(tmp_path / "nested.jsonl")) == 1
