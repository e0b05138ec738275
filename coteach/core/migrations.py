"""The one module that knows what earlier releases stored, and which defaults they had.

Migrations run on reading, and leave the file as it is. Everything here takes and returns plain data.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Document = dict[str, Any]

# Configs. For each format, the keys that it lacks, with the values that turn their parts off.
_LACKED_BY_3: Document = {"views.enabled": False, "training.optimiser": "sgd"}
_LACKED_BY_2: Document = _LACKED_BY_3 | {
    "teacher.enabled": False,
    "baseline.trials": 1,
    "baseline.linear": False,
    "ensemble.average_ties": False,
    "ensemble.refit_epochs": 0,
    "data.fit": "crop",
    **dict.fromkeys(("data.annotator_column", "data.encoding", "data.sheet", "data.grey_range")),
    "backbone.fast_features": False,
    "training.backbone_rate": 1,
    **dict.fromkeys(("stage_one.follow_data", "stage_one.warm_up_t1"), False),
    **dict.fromkeys(("stage_two.give_up", "relabel.persist"), False),
    **dict.fromkeys(("inspection.copies", "inspection.outliers"), False),
}
_LACKED_BY_1: Document = _LACKED_BY_2 | {
    **dict.fromkeys(("relabel.rounds", "audit.folds", "stage_one.warmup_steps"), 0),
    **dict.fromkeys(("stage_two.centre_on_noise", "ensemble.flip", "data.trust_holdout"), False),
    **dict.fromkeys(("noise.kind", "experiment")),
    "stage_two.selection": "overall",
    "ensemble.calibration": "temperature",
    "metric": "accuracy",
}
_QUICK_IN_1 = {"stage_one.trials": 8, "stage_one.epochs": 40, "stage_two.epochs": 8}
_INPUTS = ("name", "tracking_uri", "backbone.weights", "backbone.code", "pre_cleaning.source")
_INPUTS_OF_DATA = ("data.fingerprint", "data.unlabelled", "data.corrections")

UNRECORDED_PRECISION = "fast"
"""Release 7905b7a cached features of 8 and of 16 bits under this one name."""
PRE_CLEANED_LABELS_FILE = "pre-cleaned-labels.npy"
"""Where a run kept the train split's pre-cleaned labels before it had an image table."""
VAL_SAMPLE_TAG = "val_sample"
# Before audits stored which changes are sure, those under this priority are taken to be.
_SURE_PRIORITY = 0.1


def earlier_defaults(config_format: object, preset: str) -> Document:
    """By dotted key, wherever a format's defaults differ from today's."""
    of_2 = _LACKED_BY_2 | {"relabel.distortion.cutout": 0.4}
    of_1 = of_2 | _LACKED_BY_1 | {"stage_two.space.forget_rate.high": 0.7}
    by_format = {"1": of_1 | (_QUICK_IN_1 if preset == "quick" else {}), "2": of_2, "3": _LACKED_BY_3}
    return by_format.get(str(config_format), {})


def lacks_default_encoder(config_format: object) -> bool:
    return str(config_format) in ("1", "2")


def may_lack_default_encoder(config_format: int, notes: Mapping[str, str], are_photographs: bool) -> bool:
    """Whether a run can have begun from scratch, though its command named no backbone.

    Format 3 gave the default encoder only to photographs, and left a note if it could not reach the hub.
    """
    is_passed_over = config_format == 3 and ("backbone" in notes or not are_photographs)
    return lacks_default_encoder(config_format) or is_passed_over


def first_readers_preprocessing(settings: Mapping[str, Any]) -> Document:
    """Under the first readers, a timm model with an outdated name got 224 pixels and ImageNet's mean."""
    import timm

    if (
        settings["backbone.name"].removeprefix("timm/").partition(".")[0]
        not in timm.models.get_deprecated_models()
    ):
        return {}
    usual = {
        "data.image_size": 224,
        "backbone.mean": (0.485, 0.456, 0.406),
        "backbone.std": (0.229, 0.224, 0.225),
    }
    return {key: value for key, value in usual.items() if settings[key] is None}


def located_index(split_folder: Path, index: Any) -> Any:
    """A prepared split's Arrow index, with `key`, `pack` and `row`.

    In format 1 it lacks them, and its rows are those of the split's own shards, in order. An image's place
    then stands in for the digest of its file.
    """
    import pyarrow as pa

    if "pack" in index.column_names:
        return index
    files, cache = sorted(split_folder.glob("shard-*.npy")), split_folder.parents[1]
    lengths = [len(np.load(file, mmap_mode="r")) for file in files]
    place = hashlib.sha256(split_folder.relative_to(cache).as_posix().encode()).digest()[:12]
    places = {
        "key": pa.array([place + row.to_bytes(4) for row in range(len(index))], pa.binary(16)),
        "pack": np.repeat([file.relative_to(cache).as_posix() for file in files], lengths),
        "row": np.concatenate([np.arange(length, dtype=np.int32) for length in lengths]),
    }
    return pa.table({name: index[name] for name in ("id", "label")} | places)


def label_issue(row: dict[str, str]) -> dict[str, str]:
    """A row of `label_issues.csv`. Before `alternative_label`, every flagged image had a suggestion."""
    if "alternative_label" in row:
        return row
    priority = float(row.get("review_priority", min(float(row["score"]), 1 - float(row["score"]))))
    return row | {
        "alternative_label": row["suggested_label"],
        "suggested_label": row["suggested_label" if priority < _SURE_PRIORITY else "given_label"],
        "review_priority": str(priority),
    }


def share_outside_val_sample(sample: str, file_digests: Iterable[bytes]) -> float:
    """The estimated share of these files that a 7905b7a version's validation set lacks. 1 if unknown.

    The version's tag holds that set's 25 smallest digests, so any other set can tell which of its own
    would be among them.
    """
    theirs, ours = sample.split(), {digest.hex()[:8] for digest in file_digests}
    comparable = {digest for digest in ours if len(theirs) < 25 or digest <= theirs[-1]}
    return len(comparable - set(theirs)) / len(comparable) if comparable else 1


def _run_record_1(record: Document) -> Document:
    """Its `identity` mixed settings with digests, and left out the parts that were off."""
    settings = _LACKED_BY_1 | record["identity"] | record.get("effort", {})
    inputs = {key: value for key in _INPUTS + _INPUTS_OF_DATA if (value := settings.pop(key, None))}
    has_first_readers = record.get("reading_rules", 1) == 1
    changes = {"settings": settings, "inputs": inputs, "has_first_readers": has_first_readers}
    return {"config_format": 1} | record | changes


def _checkpoint_2(header: Document) -> Document:
    """A member had an `architecture`, which held the number of classes, and the loss's temperatures."""
    for member in header["members"]:
        member["encoder"] = member.pop("architecture")
        member["classes"] = member["encoder"].pop("classes")
        member["loss"] = {name: member.pop(name) for name in ("t1", "t2")}
    return header


MIGRATIONS: dict[str, dict[int, Callable[[Document], Document]]] = {
    "run": {1: _run_record_1},
    "checkpoint": {2: _checkpoint_2},
    "inspection": {1: lambda arrays: arrays | {"scenes": arrays["firsts"]}},
    "teacher audit": {
        1: lambda arrays: arrays | {"is_sure": arrays["priorities"] < _SURE_PRIORITY, "interval": np.empty(0)}
    },
}
"""By the kind of file, and the format that each starts from. A format that only added fields needs none."""
