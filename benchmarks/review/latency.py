"""How long a reviewer waits for the next picture, with very many images and classes."""

import io
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

SIDE = 8
# From the key to the moment at which another picture has been decoded.
ONE_DECISION = """async () => {
  const picture = () => document.querySelector("#queue .stage img");
  const [before, started] = [picture(), performance.now()];
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "a", bubbles: true }));
  while (!picture() || picture() === before) await new Promise((resume) => setTimeout(resume, 1));
  await picture().decode();
  return performance.now() - started;
}"""


def measure_latency(images: int, classes: int, decisions: int) -> dict[str, float]:
    from playwright.sync_api import sync_playwright

    coteach = str(Path(sys.executable).with_name("coteach"))
    with tempfile.TemporaryDirectory() as scratch:
        _write(train := Path(scratch, "train.parquet"), images, classes)
        started, out = time.perf_counter(), f"{scratch}/audit"
        audit = [
            coteach,
            "audit",
            "--train",
            str(train),
            "--out",
            out,
            "--set",
            f"data.cache={scratch}/cache",
        ]
        subprocess.run(audit, check=True, stdout=sys.stderr)
        audited = time.perf_counter()
        with subprocess.Popen(
            [coteach, "review", out, "--no-browser"], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = next(
                    found[0] for line in server.stdout or () if (found := re.search(r"http://127\S+", line))
                )
                opened = time.perf_counter()
                with sync_playwright() as playwright:
                    offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
                    page = playwright.chromium.launch(
                        executable_path=shutil.which("chromium"), args=offline
                    ).new_page()
                    page.goto(url)
                    page.wait_for_selector("#queue .stage img")
                    waits = []
                    for _ in range(decisions):
                        page.wait_for_timeout(200)
                        waits.append(page.evaluate(ONE_DECISION))
            finally:
                server.terminate()
    seconds = {"audit_seconds": audited - started, "opening_seconds": opened - audited}
    return seconds | {f"milliseconds_at_{rank}%": float(np.percentile(waits, rank)) for rank in (50, 95, 100)}


def _write(file: Path, images: int, classes: int) -> None:
    random, cells = np.random.default_rng(0), []
    centres, truth_N = random.normal(128, 40, (classes, SIDE, SIDE, 3)), random.integers(classes, size=images)
    for label in truth_N:
        pixels = random.normal(centres[label], 50).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(encoded := io.BytesIO(), "PPM")
        cells.append(encoded.getvalue())
    given_N = np.where(random.random(images) < 0.3, random.integers(classes, size=images), truth_N)
    pq.write_table(pa.table({"image": cells, "label": given_N}), file)
