"""Connecting to Ray: the cluster that RAY_ADDRESS names, or else a private one on this machine."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

import ray

from cluster.address import has_cluster
from cluster.allocator import KEEP_FREED_MEMORY
from cluster.nodes import node_resources

# Images travel by memory map, so Ray's store holds little more than one exported model.
OBJECT_STORE_BYTES = 1 << 30


@contextmanager
def ray_session(quiet: bool = False) -> Iterator[None]:
    """Stay connected for the block. A connection that the caller has made is used, and left open."""
    if ray.is_initialized():
        yield
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        if has_cluster():
            ray.init(logging_level=logging.WARNING, log_to_driver=not quiet)
        else:
            _start_private_cluster()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray has put in its own.
        yield
    finally:
        ray.shutdown()


def has_gpu() -> bool:
    """Whether a run would find a GPU. Starts no cluster."""
    if has_cluster():
        with ray_session(quiet=True):
            return any("GPU" in node for node in node_resources())
    import torch

    return torch.cuda.is_available()


def _start_private_cluster() -> None:
    """Start Ray on the loopback interface, with nothing that contacts another host."""
    settings = KEEP_FREED_MEMORY | {
        "RAY_USAGE_STATS_ENABLED": "0",
        # One more process a Ray Train trial, to watch for a loss of the node that would end the run anyway.
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Under `uv run`, workers would otherwise build their own environment, which can lack Ray.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    with (
        mock.patch.dict(os.environ, settings),
        # This process read the last two settings when it imported Ray.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # With the dashboard off, its process still starts, only to probe the clouds' metadata addresses.
        # Ray has no setting for that, short of a file in the user's home folder.
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        ray.init(
            address="local",
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            logging_level=logging.WARNING,
        )
