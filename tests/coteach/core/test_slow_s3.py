"""An S3 service that is slow, busy or public. A stub answers as the S3 API's documentation says."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from benchmarks.loopback import free_port
from coteach.core.cloud_clients import connect
from coteach.core.places import place_of
from coteach.core.storage import StorageError, location_of
from orchestrator.config.loading import load_config

LISTING = b"<ListBucketResult><Contents><Key>set/cat/1.png</Key><Size>1</Size></Contents></ListBucketResult>"
SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


@pytest.fixture
def s3():
    class Service(BaseHTTPRequestHandler):
        def do_GET(self):
            server.signatures.add(self.headers.get("Authorization"))
            is_listing = self.command == "GET"
            status, body = (200, LISTING) if is_listing else (404, b"")
            if time.monotonic() < server.busy_until:
                status, body = 503, SLOW_DOWN * is_listing
            time.sleep(server.seconds_a_listing * is_listing)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.signatures, server.busy_until, server.seconds_a_listing = set(), 0, 0
        server.uri = f"s3://bucket/set?endpoint_override=127.0.0.1:{server.server_port}&scheme=http"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_listing_may_take_five_seconds(s3):
    s3.seconds_a_listing = 5
    assert list(place_of(s3.uri).files()) == ["cat/1.png"]


def test_slow_down_may_last_longer_than_pyarrows_six_seconds(s3):
    s3.busy_until = time.monotonic() + 7
    assert list(place_of(s3.uri).files()) == ["cat/1.png"]


def test_a_uri_takes_the_options_that_pyarrow_takes_only_as_arguments(s3):
    uri = f"{s3.uri}&anonymous=true&request_timeout=9&force_virtual_addressing=false"
    assert list(place_of(load_config(None, [("data.train", uri), ("preset", "quick")]).data.train).files())
    assert s3.signatures == {None}
    arguments = connect("s3://", "bucket", location_of(uri).options).__reduce__()[1][0]
    assert (arguments["request_timeout"], arguments["allow_delayed_open"]) == (9, True)
    assert connect("s3://", "bucket", location_of(s3.uri).options + "&tls_verify_certificates=false")


@pytest.mark.parametrize(
    ("options", "words"),
    [("", "curlCode: 7"), ("&anonymous=perhaps", "anonymous: Input should be"), ("&regoin=x", "regoin")],
)
def test_a_mistyped_address_or_option_is_not_waited_for(options, words):
    with pytest.raises(StorageError, match=words):
        location_of(f"s3://bucket/x?endpoint_override=127.0.0.1:{free_port()}&scheme=http{options}").exists()
