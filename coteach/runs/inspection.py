"""What a run's inspection found, as one safetensors file."""

import numpy as np

from coteach.core.named_arrays import load_arrays, save_arrays
from coteach.core.storage import Location
from coteach.quality.inspection import Inspection
from coteach.quality.neighbours import Projection
from coteach.quality.outlier_detector import OutlierDetector, Subspace

FORMAT = 2


def save_inspection(found: Inspection, path: Location) -> None:
    arrays = {"firsts": found.clusters_N, "is_outlier": found.is_outlier_N, "scores": found.outlier_scores_N}
    arrays["scenes"] = found.scenes_N
    if familiar := found.outlier_detector:
        arrays |= {
            "mean": familiar.projection.mean_D,
            "axes": familiar.projection.axes_DE,
            "prototypes": familiar.prototypes_PE,
            "least_cosine": np.array([familiar.least_cosine]),
        }
    if familiar and (subspace := familiar.subspace):
        limits = np.array([subspace.most_residual, subspace.most_share])
        arrays |= {
            "subspace_mean": subspace.mean_D,
            "subspace_axes": subspace.axes_DK,
            "subspace_limits": limits,
        }
    save_arrays(path, FORMAT, {name: np.ascontiguousarray(array) for name, array in arrays.items()})


def load_inspection(path: Location) -> Inspection:
    arrays, familiar, subspace = load_arrays(path, FORMAT), None, None
    if "subspace_axes" in arrays:
        subspace = Subspace(
            arrays["subspace_mean"], arrays["subspace_axes"], *arrays["subspace_limits"].tolist()
        )
    if "prototypes" in arrays:
        projection = Projection(arrays["mean"], arrays["axes"])
        familiar = OutlierDetector(
            projection, arrays["prototypes"], float(arrays["least_cosine"][0]), subspace
        )
    scenes_N = arrays.get("scenes", arrays["firsts"])  # Format 1 knew only copies.
    return Inspection(arrays["firsts"], scenes_N, arrays["is_outlier"], arrays["scores"], familiar)
