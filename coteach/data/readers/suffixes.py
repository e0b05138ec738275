"""What a file's name says that it holds."""

IMAGES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif"),
)
DELIMITED, JSON_LINES, JSON = (".csv", ".tsv", ".txt"), (".jsonl", ".ndjson"), (".json",)
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
MANIFESTS = DELIMITED + JSON_LINES + JSON + SPREADSHEETS
PARQUET, WEBDATASET = (".parquet", ".pq"), (".tar",)
TABLES = MANIFESTS + PARQUET
SURE_TABLES = (".csv", ".tsv", *JSON_LINES, *PARQUET)
"""The other kinds, when they lie in a dataset, as often hold something else than labels."""


def has_suffix(name: object, suffixes: tuple[str, ...]) -> bool:
    return str(name).lower().endswith(suffixes)
