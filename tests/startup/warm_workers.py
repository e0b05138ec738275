"""Ray's workers as forks of a process that has imported Ray and torch, which saves each about six seconds.

The process that a raylet starts only stands in for its fork, and neither outlives the other. Each raylet
has its own parent of forks, with its own environment. None of this project's code is imported in advance.
"""

import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress

SLOW_IMPORTS = ("ray.tune", "ray.train.torch", "scipy.optimize", "torch._dynamo")


def stand_in():
    address = f"\0warm-workers-{os.environ['RAY_RAYLET_PID']}"
    with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)  # Only the raylet's first worker gets past this.
        listener.listen()
        subprocess.Popen([sys.executable, __file__], stdin=listener, start_new_session=True)
    with socket.socket(socket.AF_UNIX) as fork:
        fork.connect(address)
        fork.sendall(json.dumps([sys.argv, sys.path, dict(os.environ), os.getcwd()]).encode() + b"\n")  # noqa: PTH109
        fork.recv(1)
    os._exit(0)


def serve():
    """Returns in each fork, with the connection to its stand-in."""
    import psutil

    raylet, listener = psutil.Process(int(os.environ["RAY_RAYLET_PID"])), socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for name in SLOW_IMPORTS:
        __import__(name)
    listener.settimeout(1)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with listener:
        while raylet.is_running() and raylet.status() != psutil.STATUS_ZOMBIE:
            with suppress(TimeoutError), listener.accept()[0] as connection:
                if not os.fork():
                    return connection.dup()
    os._exit(0)


def become_worker(connection):
    os.setpgrp()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    sys.argv, sys.path[:], environment, folder = json.loads(connection.makefile().readline())
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    threading.Thread(target=lambda: connection.recv(1) or os._exit(1), daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    become_worker(serve())
