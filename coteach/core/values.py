"""Paths, URIs and times, as users write them in a config."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from coteach.core.cloud_clients import AZURE, GCS, S3, SCHEMES, as_our_uri

CREDENTIALS = {
    S3: "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    GCS: "GOOGLE_APPLICATION_CREDENTIALS",
    AZURE: "AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN",
}


def coteach_home() -> Path:
    return Path.home() / "coteach"


def absolute(path: str | Path, start: Path = Path()) -> Path:
    """With `~` expanded. As in a shell, `~name` is a plain name if there is no such user."""
    return (start / os.path.expanduser(path)).absolute()  # noqa: PTH111


def _is_local(value: Any) -> Any:
    if "://" in str(value):
        raise ValueError("must be a path on a local or mounted disk, not a URI")
    if value == "":
        raise ValueError("is empty")
    return value


LocalPath = Annotated[Path, BeforeValidator(_is_local), AfterValidator(lambda path: absolute(path))]


def disk_or_cloud(value: Any) -> Any:
    if not isinstance(value, str | Path):
        return value
    if not (uri := as_our_uri(str(value))).startswith(SCHEMES):
        if "://" in uri:
            raise ValueError("must be a path, or start with s3://, gs:// or az://")
        return os.path.normpath(absolute(_is_local(value)))
    if re.search(r"^\w+://[^/?]*[@:]|[?&]([^=]*(key|secret|token|password)[^=]*|sig)=", uri, re.IGNORECASE):
        raise ValueError(f"must not hold credentials. Set {CREDENTIALS[uri[: len(S3)]]}")
    return uri


DataLocation = Annotated[str, BeforeValidator(disk_or_cloud)]


def _seconds(value: Any) -> Any:
    if not isinstance(value, str) or re.fullmatch(r"[\d.]+", value):
        return value
    units, text = {"d": 86_400, "h": 3600, "m": 60, "s": 1}, value.replace(" ", "").lower()
    if not re.fullmatch(r"(\d+(\.\d+)?[dhms])+", text):
        raise ValueError("must be a time such as 90s, 30m or 1h30m")
    return sum(float(number) * units[unit] for number, unit in re.findall(r"([\d.]+)(.)", text))


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
