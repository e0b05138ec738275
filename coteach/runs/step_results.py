"""The arrays that steps leave in a run's `targets` folder, each kind as one safetensors file."""

import json
from dataclasses import fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coteach.core.files import load_arrays, save_arrays
from coteach.core.storage import Location
from coteach.data.image_table import ImageTable
from coteach.quality.blending import Blend
from coteach.quality.inspection import Inspection
from coteach.quality.label_audit import LabelAudit
from coteach.quality.neighbours import Projection
from coteach.quality.noise import Beliefs
from coteach.quality.noise_range import NoiseRange
from coteach.quality.outlier_detector import OutlierDetector, Subspace
from coteach.quality.types import Labels
from coteach.quality.views import ViewChoice

BELIEFS_FORMAT, INSPECTION_FORMAT, AUDIT_FORMAT, VIEWS_FORMAT = 1, 2, 2, 1


def save_beliefs(beliefs: Beliefs, path: Location) -> None:
    save_arrays(
        path, BELIEFS_FORMAT, {"classes": beliefs.classes_NK, "probabilities": beliefs.probabilities_NK}
    )


def load_beliefs(path: Location) -> Beliefs:
    arrays = load_arrays(path, BELIEFS_FORMAT)
    return Beliefs(arrays["classes"], arrays["probabilities"])


def save_network_beliefs(beliefs: Beliefs, images: ImageTable, path: Location) -> None:
    """With the images' keys and the classes, since a review reads the data again."""
    arrays: dict[str, np.ndarray] = {"classes": beliefs.classes_NK, "probabilities": beliefs.probabilities_NK}
    arrays["keys"] = np.frombuffer(b"".join(images.keys_N.to_pylist()), np.uint8).reshape(len(images), -1)
    save_arrays(path, BELIEFS_FORMAT, arrays | {"names": _names_of_classes(images)})


def load_network_beliefs(path: Location, images: ImageTable) -> Beliefs | None:
    """Of these images. None if some are new, or the classes have changed."""
    arrays = load_arrays(path, BELIEFS_FORMAT)
    rows = pc.index_in(images.keys_N, pa.array(map(bytes, arrays["keys"]), images.keys_N.type))
    if rows.null_count or not np.array_equal(arrays["names"], _names_of_classes(images)):
        return None
    return Beliefs(arrays["classes"], arrays["probabilities"]).take(rows.to_numpy())


def _names_of_classes(images: ImageTable) -> np.ndarray:
    return np.frombuffer(json.dumps(images.classes).encode(), np.uint8)


def save_inspection(found: Inspection, path: Location) -> None:
    arrays: dict[str, np.ndarray] = {"firsts": found.clusters_N, "scenes": found.scenes_N}
    arrays |= {"is_outlier": found.is_outlier_N, "scores": found.outlier_scores_N}
    if detector := found.outlier_detector:
        arrays |= {"mean": detector.projection.mean_D, "axes": detector.projection.axes_DE}
        arrays |= {"prototypes": detector.prototypes_PE, "least_cosine": np.array([detector.least_cosine])}
    if detector and (subspace := detector.subspace):
        arrays |= {"subspace_mean": subspace.mean_D, "subspace_axes": subspace.axes_DK}
        arrays["subspace_limits"] = np.array([subspace.most_residual, subspace.most_share])
    save_arrays(path, INSPECTION_FORMAT, arrays)


def load_inspection(path: Location) -> Inspection:
    arrays, detector, subspace = load_arrays(path, INSPECTION_FORMAT, "inspection"), None, None
    if "subspace_axes" in arrays:
        subspace = Subspace(
            arrays["subspace_mean"], arrays["subspace_axes"], *arrays["subspace_limits"].tolist()
        )
    if "prototypes" in arrays:
        projection = Projection(arrays["mean"], arrays["axes"])
        detector = OutlierDetector(
            projection, arrays["prototypes"], float(arrays["least_cosine"][0]), subspace
        )
    return Inspection(arrays["firsts"], arrays["scenes"], arrays["is_outlier"], arrays["scores"], detector)


def save_views(choice: ViewChoice, path: Location) -> None:
    figures, arrays = vars(choice) | {"blend": None}, {}
    if choice.blend:
        arrays = dict(vars(choice.blend))
        figures["blend"] = arrays.pop("widths")
    save_arrays(path, VIEWS_FORMAT, arrays | {"json": np.frombuffer(json.dumps(figures).encode(), np.uint8)})


def load_views(path: Location) -> ViewChoice:
    arrays = load_arrays(path, VIEWS_FORMAT)
    figures = json.loads(arrays["json"].tobytes())
    if widths := figures["blend"]:
        figures["blend"] = Blend(widths, *(arrays[field.name] for field in fields(Blend)[1:]))
    return ViewChoice(**figures)


def save_audit(audit: LabelAudit, path: Location) -> None:
    arrays: dict[str, np.ndarray] = {"suggested": audit.alternatives_N, "of_given": audit.of_given_N}
    arrays |= {"priorities": audit.priorities_N, "is_sure": audit.is_sure_N, "counts": audit.counts_CC}
    arrays |= {
        "interval": np.array(audit.noise_range or (), np.float64),
        "agreement": np.array([audit.agreement]),
    }
    save_arrays(path, AUDIT_FORMAT, arrays)


def load_audit(path: Location, given_N: Labels) -> LabelAudit:
    arrays = load_arrays(path, AUDIT_FORMAT, "teacher audit")
    bounds = NoiseRange(*arrays["interval"].tolist()) if len(arrays["interval"]) else None
    return LabelAudit(
        given_N, arrays["suggested"], arrays["of_given"], arrays["priorities"], arrays["is_sure"],
        arrays["counts"], bounds, float(arrays["agreement"][0]),
    )  # fmt: skip
