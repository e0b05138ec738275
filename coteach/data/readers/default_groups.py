"""The groups of data whose user has named none: DICOM's patients, or the folders above the classes."""

import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from coteach.core.errors import InputError
from coteach.data.decoding import NEEDS_PYDICOM, DecodeError, is_dicom
from coteach.data.groups import LEAST_GROUPS
from coteach.data.prepared import SplitName
from coteach.data.sizes import sample_of
from coteach.data.source import Content, Source, read_content

IMAGES_TO_TELL_BY, FILES_AT_ONCE = 10, 16
PATIENT_TAGS = ("PatientID", "PatientName", "StudyInstanceUID")
"""The first that is not blank tells the patient."""
PATIENTS = "the patients in the DICOM files"


def with_default_groups(sources: Mapping[SplitName, Source]) -> dict[SplitName, Source]:
    grouped = {split: _by_patient(x) if holds_dicom(x) else _by_folder(x) for split, x in sources.items()}
    train = grouped["train"]
    if train.groups is None:
        return dict(sources)
    if (count := len(train.groups.unique()) + max(0, train.groups.null_count - 1)) >= LEAST_GROUPS:
        return grouped
    few = (
        f"As groups, {train.reading['groups']} are too few ({count}), so one may be on both sides of a split."
    )
    scored = [x.groups for split, x in grouped.items() if split != "train" and x.groups is not None]
    if shared := sum(pc.is_in(train.groups, x, skip_nulls=True).true_count for x in scored):
        few += f" {shared:,} train images are of one that val or test has too, which flatters the scores."
    return {**sources, "train": sources["train"].warning(few)}


def holds_dicom(source: Source) -> bool:
    for sample in sample_of(source, IMAGES_TO_TELL_BY) if len(source) else ():
        with suppress(DecodeError):
            if is_dicom(read_content(sample.content)):
                return True
    return False


def _by_folder(source: Source) -> Source:
    if (level := int(source.reading.get("class_level", 1))) == 1:
        return source
    folders = ["/".join(id.split("/")[: level - 1]) for id in source.ids.to_pylist()]
    reading = {**source.reading, "groups": "the folders above the classes"}
    return replace(source, groups=pa.array(folders, pa.string()), reading=reading)


def _by_patient(source: Source) -> Source:
    contents, patients = iter(source.contents()), list[str | None]()
    with ThreadPoolExecutor(FILES_AT_ONCE) as threads:
        while batch := list(islice(contents, FILES_AT_ONCE)):
            patients += threads.map(_patient, batch)
    return replace(
        source, groups=pa.array(patients, pa.string()), reading={**source.reading, "groups": PATIENTS}
    )


def _patient(content: Content) -> str | None:
    try:
        import pydicom
    except ImportError:
        raise InputError(f"The data holds {NEEDS_PYDICOM}.") from None
    try:
        with io.BytesIO(content) if isinstance(content, bytes) else io.BufferedReader(content.open()) as file:  # type: ignore[type-var]
            header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=list(PATIENT_TAGS))
            return next((name for tag in PATIENT_TAGS if (name := str(header.get(tag) or "").strip())), None)
    except InputError:
        raise
    except Exception:  # Decoding reports a file that is missing or damaged.
        return None
