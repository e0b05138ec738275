import os
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure(config):
    """Before anything imports Ray, MLflow or onnxruntime: a temporary home, and no outside contact."""
    home = Path(tempfile.mkdtemp(prefix="coteach-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    # Without this file, a Ray head probes the clouds' metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "COTEACH_STORAGE", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
        os.environ.pop(name, None)
    os.environ.update(
        HOME=str(home),
        RAY_TMPDIR=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_MODEL_CATALOG_URI="",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",  # A test names its own server.
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HOME=str(home / "huggingface"),
        HF_ENDPOINT="http://127.0.0.1:9",
        ORT_DISABLE_TELEMETRY="1",
    )


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Three easy classes as train/, val/ and test/ folders. A fifth of the training labels is wrong."""
    from tests.support import write_dataset

    return write_dataset(tmp_path_factory.mktemp("data") / "colours")


@pytest.fixture(scope="session")
def to_s3():
    """Copies a folder to a new bucket of a real S3 server. Returns the URI of a path within it."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    address = f"127.0.0.1:{server.get_host_and_port()[1]}"
    client = boto3.client("s3", endpoint_url=f"http://{address}")

    def upload(folder, relative=""):
        bucket = uuid.uuid4().hex
        client.create_bucket(Bucket=bucket)
        for file in filter(Path.is_file, folder.rglob("*")):
            client.put_object(Bucket=bucket, Key=f"my set/{file.relative_to(folder)}", Body=file.read_bytes())
        return f"s3://{bucket}/my set/{relative}?endpoint_override={address}&scheme=http"

    yield upload
    server.stop()


@pytest.fixture
def coteach():
    """Runs a command in this process. Unless a `status` is expected, it must succeed."""
    from typer.testing import CliRunner

    from orchestrator.cli import app

    def invoke(*words, status=0):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    return invoke


@pytest.fixture(scope="module")
def cluster():
    """A real Ray with two CPUs."""
    import ray

    from cluster.session import ray_session
    from tests.support import STARTUP

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2, "GPU": 0}')
        patch.setenv("PYTHONPATH", str(STARTUP), prepend=os.pathsep)
        with ray_session():
            assert ray.cluster_resources()["CPU"] == 2
            yield


@pytest.fixture
def private_ray(monkeypatch):
    """For a command that starts its own Ray: its workers are warm, as `cluster`'s are."""
    from tests.support import STARTUP

    monkeypatch.setenv("PYTHONPATH", str(STARTUP), prepend=os.pathsep)


@pytest.fixture(scope="session")
def prepared(folders, tmp_path_factory):
    from tests.support import prepare_paths

    splits = {split: folders / split for split in ("train", "val", "test")}
    return prepare_paths(tmp_path_factory.mktemp("cache"), **splits)


@pytest.fixture
def on_s3(to_s3, tmp_path):
    """An empty folder."""
    from coteach.core.storage import location_of

    return location_of(to_s3(tmp_path / "nothing"))


@pytest.fixture(params=["disk", "s3"])
def anywhere(request, tmp_path):
    return tmp_path / "disk" if request.param == "disk" else request.getfixturevalue("on_s3")


@pytest.fixture(scope="module")
def visit():
    """Opens a file or a local address in headless Chromium. A script error, a dialog, or a request for
    anything else fails the module."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )

        def open_page(where, width=1120, beside=None, scheme="light"):
            """`beside` is a page of which this one is another tab."""
            url = where if isinstance(where, str) else where.as_uri()
            size = {"width": width, "height": 800}
            page = (
                beside.context if beside else browser.new_context(viewport=size, color_scheme=scheme)
            ).new_page()
            page.set_default_timeout(60_000)
            for event in "pageerror", "dialog":
                page.on(event, lambda fault: faults.append(fault))
            page.on("console", lambda line: "Failed to load" in line.text or faults.append(line))
            page.on(
                "request",
                lambda request: request.url.startswith(url.partition("#")[0]) or faults.append(request.url),
            )
            page.goto(url)
            return page

        yield open_page
    assert faults == []
