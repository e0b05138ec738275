"""A teacher's beliefs about the training images, as one safetensors file."""

from coteach.core.named_arrays import load_arrays, save_arrays
from coteach.core.storage import Location
from coteach.quality.noise import Beliefs

FORMAT = 1


def save_beliefs(beliefs: Beliefs, path: Location) -> None:
    save_arrays(path, FORMAT, {"classes": beliefs.classes_NK, "probabilities": beliefs.probabilities_NK})


def load_beliefs(path: Location) -> Beliefs:
    arrays = load_arrays(path, FORMAT)
    return Beliefs(arrays["classes"], arrays["probabilities"])
