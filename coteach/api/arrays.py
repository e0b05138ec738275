"""Checking what a caller hands to `coteach.audit`."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from coteach.core.errors import InputError
from coteach.data.groups import LEAST_GROUPS, first_of_each_group
from coteach.quality.types import UNLABELLED

ROWS_PER_CHECK = 2**14
MAX_CLASSES, TORCH_IGNORE_INDEX = 5000, -100
# The sum of a row's squares must fit in float32.
LARGEST_FEATURE = 1e15


def as_views(features: Any) -> dict[str, NDArray[Any]]:
    """Several views by their names, or one array under an empty name."""
    if not isinstance(features, Mapping):
        return {"": as_features(features)}
    if not features or not all(isinstance(name, str) and name for name in features):
        raise InputError("Give several views of the features as a dict, with a name for each array.")
    views = {}
    for name, view in features.items():
        try:
            views[name] = as_features(view)
        except InputError as error:
            raise InputError(f"In the view {name!r}: {error}") from None
    if len(set(map(len, views.values()))) > 1:
        lengths = ", ".join(f"{name!r} has {len(view_ND):,}" for name, view_ND in views.items())
        raise InputError(f"Every view needs the same number of rows, but {lengths}.")
    return views


def as_features(features: Any) -> NDArray[Any]:
    """[N, D] finite numbers. An array is not copied."""
    try:
        features_ND = np.asarray(_without_tensor(features))
        if features_ND.dtype == object:
            features_ND = features_ND.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The features must be a table of numbers, with rows of one length ({error})."
        ) from None
    if features_ND.dtype.kind not in "biuf":
        raise InputError(f"The features must be real numbers, but their type is {features_ND.dtype}.")
    if features_ND.ndim != 2 or not features_ND.size:
        raise InputError(f"The features must have the shape [rows, features], not {list(features_ND.shape)}.")
    for start in range(0, len(features_ND), ROWS_PER_CHECK):
        sizes_B = np.abs(features_ND[start : start + ROWS_PER_CHECK]).max(1).astype(np.float64)
        if len(bad := np.flatnonzero(~(sizes_B <= LARGEST_FEATURE))):
            size = sizes_B[bad[0]]
            what = (
                "NaN"
                if np.isnan(size)
                else "an infinite value"
                if np.isinf(size)
                else f"the huge value {size:g}"
            )
            raise InputError(f"Row {start + bad[0]} of the features holds {what}. They must be finite.")
    return features_ND


def as_labels(labels: Any, rows: int, what: str = "labels") -> pd.Series:
    """One for each row, and of the type given: a missing label turns no integer into a float."""
    labels = _without_tensor(labels)
    if isinstance(labels, str | bytes | dict | set) or not hasattr(labels, "__len__"):
        raise InputError(f"The {what} must be a list, an array or a Series, not {type(labels).__name__}.")
    if getattr(labels, "ndim", 1) != 1:
        raise InputError(f"The {what} must have the shape [{rows}], not {list(labels.shape)}.")
    if len(labels) != rows:
        raise InputError(f"There are {len(labels):,} {what} for {rows:,} rows of features.")
    is_typed = hasattr(labels, "dtype") and not isinstance(labels, pd.MultiIndex)
    if is_typed and not (labels.dtype == object and any(map(_is_array, labels))):
        return pd.Series(labels).reset_index(drop=True)
    given = pd.Series([plain_value(label, what) for label in labels], dtype=object)
    return given if given.isna().any() or given.map(type).nunique() > 1 else given.infer_objects()


def plain_value(value: Any, what: str) -> Any:
    """A tensor is equal only to itself as a key, so each of a list's would be a class of its own."""
    if isinstance(value, tuple) and any(map(_is_array, value)):
        parts = tuple(plain_value(part, what) for part in value)
        return parts[0] if len(parts) == 1 else parts
    if not _is_array(value):
        return value
    if math.prod(value.shape) != 1:
        raise InputError(f"Each of the {what} must be one value, but one has the shape {list(value.shape)}.")
    return value.item()


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def without_minus_one(labels: pd.Series) -> pd.Series:
    """As in files, -1 is no label. Beside a single other class, it is a class."""
    if labels.isin([TORCH_IGNORE_INDEX]).any():
        warnings.warn(
            f"{TORCH_IGNORE_INDEX} is read as a class. For a row with no label, give None.", stacklevel=4
        )
    is_none = labels.isin([-1, "-1"])
    if not is_none.any() or labels[~is_none].astype(str).nunique() < 2:
        return labels
    warnings.warn(f"{is_none.sum():,} labels are -1, which means that they have none.", stacklevel=4)
    return labels.astype(object).mask(is_none, None)


def number_classes(labels: pd.Series) -> tuple[NDArray[np.int64], pd.Series]:
    """Each row's class number, and the classes. They are in the order in which they first appear."""
    try:
        numbers_N = pd.factorize(labels)[0].astype(np.int64)
    except TypeError as error:
        raise InputError(f"Each label must be one value, such as a name or a number ({error}).") from None
    labelled = np.flatnonzero(numbers_N != UNLABELLED)
    _, firsts_C, counts_C = np.unique(numbers_N[labelled], return_index=True, return_counts=True)
    classes = labels.iloc[labelled[firsts_C]].reset_index(drop=True)
    if len(classes) < 2:
        found = f"a single class, {classes.tolist()[0]!r}" if len(classes) else "no class: all are missing"
        raise InputError(f"The labels hold {found}. An audit needs at least two classes.")
    if counts_C.max() == 1 or len(classes) > MAX_CLASSES:
        raise InputError(
            f"The {len(labelled):,} labels hold {len(classes):,} classes, so they look like ids. "
            f"Some class must have two rows, and there may be {MAX_CLASSES:,} classes."
        )
    return numbers_N, classes


def as_groups(groups: Any, rows: int) -> NDArray[np.int64]:
    """The first row of each row's group. A row with no group is alone."""
    try:
        numbers_N = pd.factorize(as_labels(groups, rows, "groups"))[0]
    except TypeError as error:
        raise InputError(f"Each group must be one value, such as a name or a number ({error}).") from None
    groups_N = first_of_each_group(pa.array(numbers_N, mask=numbers_N < 0))
    if (count := len(np.unique(groups_N))) < LEAST_GROUPS:
        raise InputError(
            f"There are only {count} groups. Each is judged by the others, which takes {LEAST_GROUPS}."
        )
    return groups_N


def as_trusted(trusted: Any, labels_N: NDArray[np.int64]) -> NDArray[np.bool_]:
    if trusted is None:
        return np.zeros(len(labels_N), bool)
    trusted_N = np.asarray(_without_tensor(trusted))
    if trusted_N.shape != labels_N.shape:
        raise InputError(
            f"`trusted` must be one boolean for each of the {len(labels_N):,} rows, "
            f"but its shape is {list(trusted_N.shape)}."
        )
    if not pd.Series(trusted_N, dtype=object).isin([True, False]).all():
        raise InputError("`trusted` must hold only True and False.")
    trusted_N = trusted_N.astype(bool)
    if len(bad := np.flatnonzero(trusted_N & (labels_N == UNLABELLED))):
        raise InputError(f"Row {bad[0]} is trusted, but has no label.")
    return trusted_N


def as_reviewed(previous_labels: Any, classes: pd.Series, rows: int) -> NDArray[np.int64]:
    """Their class numbers. A row with no previous label, or one of no class today, counts as not reviewed."""
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    return np.array([numbers.get(label, UNLABELLED) for label in as_labels(previous_labels, rows).tolist()])


def _without_tensor(values: Any) -> Any:
    """NumPy takes no tensor that is on a GPU, has a gradient or is in bfloat16."""
    if isinstance(values, list | tuple) and values and all(hasattr(value, "detach") for value in values):
        return list(map(_without_tensor, values))
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
