"""What a run's inspection found, as one safetensors file."""

import numpy as np

from label_quality.inspection import Inspection
from label_quality.neighbours import Projection
from label_quality.outliers import Familiarity
from stored_data.named_arrays import load_arrays, save_arrays
from stored_data.storage import Location

FORMAT = 2


def save_inspection(found: Inspection, path: Location) -> None:
    arrays = {"firsts": found.firsts_N, "is_outlier": found.is_outlier_N, "scores": found.outlier_scores_N}
    arrays["scenes"] = found.scenes_N
    if familiar := found.familiarity:
        arrays |= {
            "mean": familiar.projection.mean_D,
            "axes": familiar.projection.axes_DE,
            "prototypes": familiar.prototypes_PE,
            "least_cosine": np.array([familiar.least_cosine]),
        }
    save_arrays(path, FORMAT, {name: np.ascontiguousarray(array) for name, array in arrays.items()})


def load_inspection(path: Location) -> Inspection:
    arrays, familiar = load_arrays(path, FORMAT), None
    if "prototypes" in arrays:
        projection = Projection(arrays["mean"], arrays["axes"])
        familiar = Familiarity(projection, arrays["prototypes"], float(arrays["least_cosine"][0]))
    scenes_N = arrays.get("scenes", arrays["firsts"])  # Format 1 knew only copies.
    return Inspection(arrays["firsts"], scenes_N, arrays["is_outlier"], arrays["scores"], familiar)
