"""Connecting to an S3 bucket, with the options of its URI."""

import re
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

S3 = "s3://"


class S3Options(BaseModel):
    """What an `s3://` URI may end in, beside PyArrow's own options."""

    request_timeout: PositiveFloat = 60
    connect_timeout: PositiveFloat = 10
    max_attempts: PositiveInt = 12
    """The waits between them grow to 20 s, and add up to about two minutes."""
    anonymous: bool = False
    force_virtual_addressing: bool = False


ONLY_IN_A_URI = {"smart_defaults", "tls_ca_dir_path", "tls_verify_certificates"}


@cache
def connect(bucket: str, options: str) -> Any:
    """PyArrow's file system, with patient defaults. It takes those only as arguments, and not from a URI."""
    from pyarrow.fs import AwsStandardS3RetryStrategy, FileSystem, S3FileSystem

    given = dict(parse_qsl(options, keep_blank_values=True))
    ours = {name: given.pop(name) for name in S3Options.model_fields if name in given}
    try:
        arguments = S3Options.model_validate(ours).model_dump()
    except ValidationError as error:
        raise ValueError("{loc[0]}: {msg}".format_map(error.errors()[0])) from None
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
