"""`mlflow models serve`, over HTTP."""

import base64
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from PIL import Image

from benchmarks.loopback import family, free_port, is_listening, kill_all, wait_until
from tests.support import COLOURS, encode, picture

BIN = Path(sys.executable).parent


def in_base64(content):
    return base64.b64encode(content).decode()


RED = in_base64(picture(COLOURS["=red"], side=40))


@pytest.fixture(scope="module")
def post(trial, tmp_path_factory):
    port, env = free_port(), os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    command = f"mlflow models serve --env-manager local --host 127.0.0.1 --port {port} -m".split()

    def send(body):
        request = Request(f"http://127.0.0.1:{port}/invocations", json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        try:
            return 200, json.load(urlopen(request))["predictions"]
        except HTTPError as error:
            return error.code, json.load(error)["message"]

    with subprocess.Popen(
        [*command, trial / "model"], env=env, cwd=tmp_path_factory.mktemp("server")
    ) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None)
            yield send
        finally:
            kill_all(family(server.pid))


@pytest.mark.parametrize(
    "body",
    [
        {"dataframe_records": [{"image": RED}, {"image": f"data:image/png;base64,{RED}"}]},
        {"dataframe_split": {"columns": ["image"], "data": [[RED], [RED]]}},
        {"inputs": {"image": [RED, RED]}},
        {"instances": [{"image": RED}, {"image": RED}]},
    ],
)
def test_base64_in_and_labels_out(post, body):
    status, answers = post(body)
    assert status == 200, answers
    assert [answer["label"] for answer in answers] == ["=red", "=red"]
    assert answers[0]["confidence"] == max(answers[0]["probabilities"])


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        (in_base64(b"<html>"), "not an image"),
        (RED[:200], "damaged"),
        ("", "empty"),
        ("ü", "base64"),
        (7, "base64"),
        (in_base64(encode(Image.new("1", (11_000, 11_000)))), "too large"),
    ],
    ids=range(6),
)
def test_a_bad_or_oversized_image_gets_400_with_its_row_and_the_reason(post, cell, reason):
    status, message = post({"dataframe_records": [{"image": RED}, {"image": cell}]})
    assert status == 400 and "Row 1" in message and reason in message


def test_a_path_or_url_is_never_opened(post, folders):
    file = next(folders.glob("val/*/*.png"))
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as bait:
        for cell in (
            str(file),
            file.as_uri(),
            f"http://127.0.0.1:{bait.server_port}/1.png",
            {"path": str(file)},
        ):
            assert post({"dataframe_records": [{"image": cell}]})[0] == 400
        bait.socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.socket.accept()


def test_the_input_example_is_served_and_the_requirements_are_few_and_pinned(post, trial):
    assert post(json.loads((trial / "model/serving_input_example.json").read_text()))[0] == 200
    pins = dict(line.split("==") for line in (trial / "model/requirements.txt").read_text().split())
    assert (
        sorted(pins) == ["mlflow", "numpy", "pandas", "pillow", "pillow-heif", "pydicom", "torch"]
        and "+" not in pins["torch"]
    )
    assert post({"dataframe_records": [{"picture": RED}]})[0] == 400
