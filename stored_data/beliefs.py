"""A teacher's beliefs about the training images, as one safetensors file."""

from label_quality.noise import Beliefs
from stored_data.named_arrays import load_arrays, save_arrays
from stored_data.storage import Location

FORMAT = 1


def save_beliefs(beliefs: Beliefs, path: Location) -> None:
    save_arrays(path, FORMAT, {"classes": beliefs.classes_NK, "probabilities": beliefs.probabilities_NK})


def load_beliefs(path: Location) -> Beliefs:
    arrays = load_arrays(path, FORMAT)
    return Beliefs(arrays["classes"], arrays["probabilities"])
