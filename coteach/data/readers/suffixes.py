"""What a file's name says that it holds."""

import re

DICOM = (".dcm", ".dicom", ".ima")
IMAGES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif"),
    *DICOM,
)
ANY_IMAGE_SUFFIX = "|".join(map(re.escape, IMAGES))
DELIMITED, JSON_LINES, JSON = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson"), (".json",)
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
XML = (".xml",)
MANIFESTS = DELIMITED + JSON_LINES + JSON + SPREADSHEETS + XML
PARQUET, ARROW, WEBDATASET = (".parquet", ".pq"), (".arrow", ".feather"), (".tar",)
COLUMNAR = PARQUET + ARROW
TABLES = MANIFESTS + COLUMNAR
SURE_TABLES = (".csv", ".tsv", *JSON_LINES, *COLUMNAR)
"""The other kinds, when they lie in a dataset, as often hold something else than labels."""


def has_suffix(name: object, suffixes: tuple[str, ...]) -> bool:
    return str(name).lower().endswith(suffixes)
