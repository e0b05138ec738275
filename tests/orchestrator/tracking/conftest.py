import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from benchmarks.loopback import Servers


@pytest.fixture(scope="package")
def mlflow_server():
    with Servers() as servers:
        servers.start_mlflow(on_postgres=False)
        servers.wait_for_mlflow()
        yield servers.tracking_uri


@pytest.fixture
def gateway(mlflow_server):
    """A proxy before a real MLflow server. `status_of(request)` can answer in its place."""

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.authorisations.add(self.headers.get("Authorization"))
            if status := server.status_of(self):
                content = b"<html>No.</html>"
            else:
                kind = {"Content-Type": self.headers.get("Content-Type")}
                answer = requests.request(self.command, mlflow_server + self.path, data=body, headers=kind)
                status, content = answer.status_code, answer.content
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.authorisations, server.status_of = set(), lambda request: None
        server.uri = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
