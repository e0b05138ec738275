"""A teacher's beliefs about the training images, as one safetensors file."""

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from label_quality.noise import Beliefs
from stored_data.files import RUN_AGAIN, DamagedError, migrated, write_atomically
from stored_data.storage import Location

FORMAT = 1


def save_beliefs(beliefs: Beliefs, path: Location) -> None:
    arrays = {
        "format": np.array([FORMAT]),
        "classes": beliefs.classes_NK,
        "probabilities": beliefs.probabilities_NK,
    }
    write_atomically(path, safetensors.numpy.save(arrays))


def load_beliefs(path: Location) -> Beliefs:
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
    except SafetensorError as error:
        raise DamagedError.of(path, error, RUN_AGAIN) from None
    arrays = migrated(arrays, int(arrays["format"][0]), FORMAT, {}, path)
    return Beliefs(arrays["classes"], arrays["probabilities"])
