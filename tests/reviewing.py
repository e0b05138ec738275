"""A review's server in a thread, and a client that speaks to it as its page does."""

import json
import re
import threading
import uuid
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pandas as pd

from coteach.core.terminal import Terminal
from coteach.review.opening import open_review
from coteach.review.server import ReviewServer
from coteach.runs.stored_run import finished_folder
from orchestrator.reviewing import stored_config


@contextmanager
def serving(out, random_share=None, learns=False, port=0):
    with (
        ReviewServer(port) as server,
        open_review(
            folder := finished_folder(str(out)), stored_config(folder), Terminal(), random_share
        ) as review,
    ):
        server.attach(review, Terminal())
        if not learns:
            server.desk.refitter.stop()
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield server.url
        server.shutdown()


def ask(url, route, body=None, **headers):
    (connection := HTTPConnection(urlsplit(url).netloc)).request(
        "GET" if body is None else "POST", urlsplit(url).path + route, body and json.dumps(body), headers
    )
    response = connection.getresponse()
    return json.load(response) if "json" in response.getheader("Content-Type") else response.status


class Tab:
    def __init__(self, url, reviewer="first"):
        self.url, self.sender = url, {"tab": uuid.uuid4().hex, "reviewer": reviewer}

    def sync(self, **request):
        return ask(self.url, "sync", self.sender | request)

    def grid(self, view):
        return ask(self.url, "grid", self.sender | {"view": view})["lists"]

    def do(self, kind, items=(), **fields):
        changes = [
            {"row": x["row"], "id": x["id"], "replaces": x["state"], "shown": x["suggested"], **fields}
            for x in items
        ]
        return self.sync(actions=[{"key": uuid.uuid4().hex, "kind": kind, "changes": changes}])["outcomes"][0]

    def review_truly(self, count):
        for _ in range(count):
            [item] = self.sync(wants=1)["dealt"]
            self.do("decide", [item], label=truth(item["id"]), chosen_by=item["chosen_by"])
        return self.sync()


def truth(id):
    kind, number = re.findall(r"(\w+)-(\d+)", id.replace("val", "0").replace("test", "1"))[0]
    return -1 if kind == "junk" else int(number) % 3


def decisions(out):
    return pd.read_csv(out / "corrections.csv", keep_default_na=False, dtype=str)


def cleaned(coteach, out):
    """By id."""
    coteach("clean", out, "--output", out.parent / "cleaned.csv")
    return pd.read_csv(out.parent / "cleaned.csv", index_col="id")
