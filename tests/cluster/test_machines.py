"""Machines on which Ray is slow to start, or counts a GPU that cannot train. All on a real Ray."""

import signal
import sys

import psutil
import pytest
import ray
import torch
from ray._private.accelerators import AppleGPUAcceleratorManager
from ray._private.node import Node

import coteach as api
from cluster import gpus, nodes, session
from cluster.address import RayStartError
from cluster.nodes import node_resources
from cluster.session import has_gpu, ray_session
from cluster.sizing import Resources, size_trials
from coteach.core import cuda
from coteach.core.errors import InputError
from orchestrator.execution.machines import check_gpus

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


def test_on_a_mac_trials_take_the_cpu(monkeypatch):
    for name in "_is_apple_silicon", "_is_metal_gpu_available":
        monkeypatch.setattr(AppleGPUAcceleratorManager, name, staticmethod(lambda: True))
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')  # Ray remembers this process's first look.
    said = []
    with ray_session():
        assert ray.cluster_resources()["GPU"] == 1 and not has_gpu()
        assert list(size_trials(Resources(), node_resources(), 4).worker) == ["CPU"]
        for is_joined in False, True:
            check_gpus(is_joined, said.append)
    assert said == [f"This run trains on the CPU. It cannot use the GPU: {gpus.APPLE}."] * 2


@without_a_gpu
def test_a_card_that_torch_cannot_use_gives_way_locally_and_is_named_on_a_cluster(monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
    monkeypatch.setattr(session, "try_own_gpus", lambda: None)  # So the node is asked, as on a cluster.
    with ray_session():
        (node,) = ray.nodes()
        with pytest.raises(InputError, match=rf"{node['NodeID'][:8]}\) has a GPU that cannot train: torch 2"):
            check_gpus(True, print)
        check_gpus(False, (said := []).append)
        assert "trains on the CPU" in said[0] and f"torch {torch.__version__} says" in said[0]
        assert "GPU" not in nodes.node_resources()[0]


@pytest.mark.parametrize(("error", "is_usable"), [(NO_KERNEL, False), ("CUDA error: out of memory", True)])
def test_a_kernel_decides_and_not_is_available(monkeypatch, error, is_usable):
    def fail(device):
        raise RuntimeError(f"{error}\nCompile with more checks.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(cuda, "run_a_kernel", fail)
    assert cuda.why_cuda_fails() == (None if is_usable else f"torch {torch.__version__} says: {error}")


def test_a_start_that_times_out_is_repeated_and_leaves_no_process(monkeypatch):
    start, failures = Node.start_ray_processes, [1] * 2

    def slow_start(node):
        if failures and failures.pop():
            raise Exception("The current node timed out during startup. This could happen because")
        start(node)

    def servers():
        return [child for child in psutil.Process().children() if child.name() == "gcs_server"]

    monkeypatch.setattr(Node, "start_ray_processes", slow_start)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(RayStartError, match=r"\(The .* startup\)\. If"):
            patch.setattr(session, "MAX_STARTS", 1)
            ray_session().__enter__()
        with ray_session(warn=(warnings := []).append):
            assert len(servers()) == 1 and not failures
        assert [text.endswith("Trying again, 2 of 4.") for text in warnings] == [True]
    finally:
        assert signal.signal(signal.SIGTERM, before) is signal.default_int_handler


def test_windows_is_refused_at_once(coteach, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        for words in ["run"], ["check"], ["predict", "model", "photos"]:
            assert "Linux and macOS" in coteach(*words, status=2).stderr
        with pytest.raises(api.InputError, match="WSL"):
            api.run()
