"""Connecting to Ray: the cluster that RAY_ADDRESS names, or else a private one on this machine."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest import mock

import ray

from cluster.address import RayStartError, has_cluster
from cluster.gpus import why_gpus_fail
from cluster.nodes import node_resources, try_own_gpus, unusable_gpus
from cluster.private_api import starting_private_ray
from coteach.core.allocator import KEEP_FREED_MEMORY

# Images travel by memory map, so Ray's store holds little more than one exported model.
OBJECT_STORE_BYTES = 1 << 30
# On a busy machine, Ray gives up on its own processes after 30 s, and no setting covers all of those waits.
MAX_STARTS = 4
PATIENT_START = {
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_raylet_start_wait_time_s": "120",
    "RAY_worker_register_timeout_seconds": "300",
}


@contextmanager
def ray_session(quiet: bool = False, warn: Callable[[str], None] = print) -> Iterator[None]:
    """Stay connected for the block. A connection that the caller has made is used, and left open."""
    if ray.is_initialized():
        yield
        return
    on_terminate = signal.getsignal(signal.SIGTERM)

    def keep_handler() -> None:
        """Ray puts in its own when it connects, and the default one when it leaves."""
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)

    try:
        if has_cluster():
            _join_cluster(quiet)
        else:
            _start_private_cluster(warn)
        keep_handler()
        yield
    finally:
        ray.shutdown()
        keep_handler()


def has_gpu() -> bool:
    """Whether a run would find a GPU that it can train on. Starts no cluster."""
    if has_cluster():
        with ray_session(quiet=True):
            unusable_gpus()
            return any("GPU" in node for node in node_resources())
    import torch

    return torch.cuda.is_available() and not why_gpus_fail()


def _join_cluster(quiet: bool) -> None:
    try:
        ray.init(logging_level=logging.WARNING, log_to_driver=not quiet)
    except ConnectionError as error:
        raise RayStartError(f"cannot join the Ray cluster at {os.environ['RAY_ADDRESS']}: {error}") from None


def _start_private_cluster(warn: Callable[[str], None]) -> None:
    """Start Ray on the loopback interface, with nothing that contacts another host."""
    settings = (
        KEEP_FREED_MEMORY
        | PATIENT_START
        | {
            "RAY_USAGE_STATS_ENABLED": "0",
            # It takes a process for each trial, to watch for a loss of the node that ends the run anyway.
            "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
            "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Under `uv run`, workers would otherwise build their own environment, which can lack Ray.
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        }
    )
    for tries in range(1, MAX_STARTS + 1):
        try:
            with mock.patch.dict(os.environ, settings), starting_private_ray():
                ray.init(
                    address="local",
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    logging_level=logging.WARNING,
                )
        except Exception as error:  # Ray raises the base class when it times out.
            cause = str(error).strip().partition("\n")[0].partition(". ")[0]
            logging.getLogger(__name__).warning("Ray did not start.", exc_info=True)
            ray.shutdown()
            if tries < MAX_STARTS:
                warn(f"Ray did not start ({cause}). Trying again, {tries + 1} of {MAX_STARTS}.")
        else:
            return try_own_gpus()
    raise RayStartError(
        f"Ray did not start in {MAX_STARTS} tries ({cause}). "
        "If the machine is busy, run the same command again when it is less so."
    )
