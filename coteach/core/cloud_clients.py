"""Connecting to a bucket on S3, Google Cloud Storage or Azure, with the options of its URI."""

import os
import re
from datetime import timedelta
from functools import cache
from typing import Any, Literal
from urllib.parse import parse_qsl, quote, urlencode

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

S3, GCS, AZURE = SCHEMES = "s3://", "gs://", "az://"
AZURE_DATA_LAKE = re.compile(
    r"abfss?://(?P<container>[\w-]+)@(?P<account>\w+)\.dfs\.core\.windows\.net(?P<rest>.*)"
)
GCS_PATIENCE_SECONDS = 120


class S3Options(BaseModel):
    """What an `s3://` URI may end in, beside PyArrow's own options."""

    request_timeout: PositiveFloat = 60
    connect_timeout: PositiveFloat = 10
    max_attempts: PositiveInt = 12
    """The waits between them grow to 20 s, and add up to about two minutes."""
    anonymous: bool = False
    force_virtual_addressing: bool = False


ONLY_IN_A_URI = {"smart_defaults", "tls_ca_dir_path", "tls_verify_certificates"}


class Endpoint(BaseModel, extra="forbid"):
    endpoint_override: str | None = None
    scheme: Literal["http", "https"] = "https"


class GcsOptions(Endpoint):
    anonymous: bool = False


class AzureOptions(Endpoint):
    account: str | None = None


def as_our_uri(uri: str) -> str:
    """Azure's addresses for Hadoop and Spark name the account in their host."""
    if not (found := AZURE_DATA_LAKE.fullmatch(uri)):
        return uri
    return f"{AZURE}{found['container']}{found['rest']}{'&' if '?' in uri else '?'}account={found['account']}"


@cache
def connect(scheme: str, bucket: str, options: str) -> Any:
    """PyArrow's file system. Raises `ValueError` for a bad option."""
    given = dict(parse_qsl(options, keep_blank_values=True))
    try:
        return _s3(bucket, given) if scheme == S3 else _gcs(given) if scheme == GCS else _azure(given)
    except ValidationError as error:
        raise ValueError("{loc[0]}: {msg}".format_map(error.errors()[0])) from None


def _gcs(given: dict[str, str]) -> Any:
    from pyarrow.fs import GcsFileSystem

    patience = timedelta(seconds=GCS_PATIENCE_SECONDS)
    return GcsFileSystem(**GcsOptions.model_validate(given).model_dump(), retry_time_limit=patience)


def _azure(given: dict[str, str]) -> Any:
    """With neither a key nor a token in the environment, Azure's default chain of credentials is used."""
    from pyarrow.fs import AzureFileSystem

    options = AzureOptions.model_validate(given)
    if not (account := options.account or os.environ.get("AZURE_STORAGE_ACCOUNT")):
        raise ValueError("name the storage account, by ?account=NAME or AZURE_STORAGE_ACCOUNT")
    key, endpoint = os.environ.get("AZURE_STORAGE_KEY"), options.endpoint_override
    return AzureFileSystem(
        account,
        account_key=key,
        sas_token=None if key else os.environ.get("AZURE_STORAGE_SAS_TOKEN"),
        **{f"{service}_storage_authority": endpoint for service in ("blob", "dfs")},
        **{f"{service}_storage_scheme": options.scheme for service in ("blob", "dfs")},
    )


def _s3(bucket: str, given: dict[str, str]) -> Any:
    """With patient defaults. PyArrow takes those only as arguments, and not from a URI."""
    from pyarrow.fs import AwsStandardS3RetryStrategy, FileSystem, S3FileSystem

    ours = {name: given.pop(name) for name in S3Options.model_fields if name in given}
    arguments = S3Options.model_validate(ours).model_dump()
    # A small file then takes one request, where a multipart upload takes three.
    query = urlencode({"allow_delayed_open": "true"} | given, quote_via=quote)
    impatient = FileSystem.from_uri(f"{S3}{bucket}?{query}")[0]
    if only_in_a_uri := given.keys() & ONLY_IN_A_URI:
        if ours:
            raise ValueError(f"PyArrow cannot take both {min(only_in_a_uri)} and {min(ours)}")
        return impatient
    # The arguments with which it would be unpickled, which hold the region that it has looked up.
    from_uri = {name: value for name, value in impatient.__reduce__()[1][0].items() if value}
    arguments = from_uri | arguments
    attempts = arguments.pop("max_attempts")
    _check_reachable(S3FileSystem(**arguments, retry_strategy=AwsStandardS3RetryStrategy(2)), bucket)
    return S3FileSystem(**arguments, retry_strategy=AwsStandardS3RetryStrategy(attempts))


def _check_reachable(s3: Any, bucket: str) -> None:
    """A mistyped address must fail in seconds. Any answer of a server passes, since it may be busy."""
    try:
        s3.get_file_info(bucket)
    except OSError as error:
        if re.search(r"curlCode: [67],", str(error)):  # No such host, or no connection.
            raise
