"""Fast features against the loop that the encoder's model card suggests. Both decode the files."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import coteach
from coteach.networks.hub import DEFAULT_ENCODER

# In a process of its own, which coteach's settings of the allocator do not reach.
PLAIN_LOOP = """
import sys, time, torch, transformers
from PIL import Image
name, batch, *files = sys.argv[1:]
model = transformers.AutoModel.from_pretrained(name).eval()
processor, started = transformers.AutoImageProcessor.from_pretrained(name), time.perf_counter()
with torch.inference_mode():
    for start in range(0, len(files), int(batch)):
        images = [Image.open(file).convert("RGB") for file in files[start : start + int(batch)]]
        model(**processor(images, return_tensors="pt"))
print(len(files) / (time.perf_counter() - started))
"""
BATCHES = (32, 8)


def measure_feature_speed(files: list[Path], turns: int) -> dict[str, Any]:
    """Images a second, as the median of the turns. Loading a model is not counted."""
    exact = coteach.embed(files[:64], settings={"backbone.fast_features": False}).to_numpy()
    rates: dict[str, list[float]] = {"coteach": []} | {f"plain, batch {batch}": [] for batch in BATCHES}
    for _ in range(turns):
        times = [time.perf_counter()]
        for some in files[:2], files:
            fast = coteach.embed(some).to_numpy()
            times.append(time.perf_counter())
        loading, whole = np.diff(times)
        rates["coteach"].append((len(files) - 2) / (whole - loading))
        for batch in BATCHES:
            command = [sys.executable, "-c", PLAIN_LOOP, DEFAULT_ENCODER, str(batch), *map(str, files)]
            rates[f"plain, batch {batch}"].append(
                float(subprocess.check_output(command, stderr=subprocess.DEVNULL))
            )
    fast = fast[: len(exact)]
    cosines = (fast * exact).sum(1) / np.linalg.norm(fast, axis=1) / np.linalg.norm(exact, axis=1)
    medians = {name: statistics.median(values) for name, values in rates.items()}
    return medians | {"turns": rates, "mean_cosine": cosines.mean(), "least_cosine": cosines.min()}
