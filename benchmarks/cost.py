"""Run `coteach run` from nothing, and print its wall time and peak memory. Linux only.

    python -m benchmarks.cost [the options of coteach run]

Memory is the sum of the proportional set sizes of the driver and of every process under it, Ray's
included, so that shared libraries and memory maps count once.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

SECONDS_BETWEEN_SAMPLES = 1


def family_memory(driver: psutil.Process) -> int:
    total = 0
    for process in [driver, *driver.children(recursive=True)]:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def peak_memory(process: "subprocess.Popen[bytes]") -> int:
    """Wait for a process to end."""
    peak = 0
    while process.poll() is None:
        peak = max(peak, family_memory(psutil.Process(process.pid)))
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_BETWEEN_SAMPLES)
    return peak


def main(options: list[str]) -> int:
    # A new store and a new cache: nothing is reused, and the user's own are left alone.
    with tempfile.TemporaryDirectory() as scratch:
        fresh = {"COTEACH_STORAGE": scratch, "MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db"}
        started = time.perf_counter()
        driver = subprocess.Popen(
            [sys.executable, "-m", "orchestrator.pipeline", *options], env=os.environ | fresh
        )
        peak = peak_memory(driver)
        print(f"\nWall time {time.perf_counter() - started:.0f} s, peak memory {peak / 1e9:.2f} GB")
    return driver.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
