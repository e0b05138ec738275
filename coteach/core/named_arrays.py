"""A few named arrays with a format number, as one safetensors file of a run."""

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from coteach.core.files import RUN_AGAIN, DamagedError, migrated, write_atomically
from coteach.core.storage import Location


def save_arrays(path: Location, format: int, arrays: dict[str, np.ndarray]) -> None:
    write_atomically(path, safetensors.numpy.save({"format": np.array([format]), **arrays}))


def load_arrays(path: Location, format: int) -> dict[str, np.ndarray]:
    """`format` is the latest that this release knows."""
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
    except SafetensorError as error:
        raise DamagedError.of(path, error, RUN_AGAIN) from None
    return migrated(arrays, int(arrays["format"][0]), format, {}, path)
