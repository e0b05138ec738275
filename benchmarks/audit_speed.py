"""python -m benchmarks.audit_speed [--rows N] [--classes C]"""

import resource
import sys
import time

import numpy as np
import typer

import coteach

FEATURES, SPREAD, FLIPS, TRUSTED_PER_CLASS = 384, 4, 0.4, 5


def main(rows: int = 1_000_000, classes: int = 100, device: str | None = None) -> None:
    """The time and memory of `coteach.audit`, on Gaussian clusters with 40% of the labels flipped."""
    random = np.random.default_rng(0)
    truth_N, centres_CD = np.arange(rows) % classes, random.standard_normal((classes, FEATURES), np.float32)
    features_ND = random.standard_normal((rows, FEATURES), np.float32)
    features_ND *= SPREAD
    for label, centre_D in enumerate(centres_CD):
        features_ND[label::classes] += centre_D
    trusted_N = np.arange(rows) < TRUSTED_PER_CLASS * classes
    is_wrong_N = (random.random(rows) < FLIPS) & ~trusted_N
    labels_N = (truth_N + is_wrong_N * random.integers(1, classes, rows)) % classes

    started = time.perf_counter()
    found = coteach.audit(features_ND, labels_N, trusted_N, device=device)
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{rows:,} rows: {seconds:.1f} s, and {(peak - features_ND.nbytes) / 1e9:.2f} GB beyond the input. "
        f"Estimated noise {found.noise_rate:.3f}, and {found.table.flagged.mean():.3f} flagged."
    )


if __name__ == "__main__":
    typer.run(main)
