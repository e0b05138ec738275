"""Every private name of Ray and PyTorch that coteach uses. A minor release of either may rename them.

So `pyproject.toml` caps both at the tested minor, and `tests/cluster/test_private_api.py` tries each name.
Each function imports its library when it is called.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from unittest import mock

if TYPE_CHECKING:
    from ray.train.torch import TorchTrainer
    from torch import Tensor, nn

UNUSED_TRAIN_CALLBACKS = {
    "DatasetsCallback",  # Batches come from the prepared shards, not from Ray Data.
    # It takes a process on the head, and needs the dashboard. The driver frees what a trial leaves.
    "PlacementGroupCleanerCallback",
}


@contextmanager
def starting_private_ray() -> Iterator[None]:
    """Around a `ray.init` that starts a cluster: it stays on loopback, and a failure leaves no process."""
    from ray._private.node import Node

    with (
        # This process read these two settings from the environment when it imported Ray.
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # With the dashboard off, its process still starts, only to probe the clouds' metadata addresses.
        # Ray has no setting for that, short of a file in the user's home folder.
        mock.patch.object(Node, "start_api_server"),
        mock.patch.object(
            Node, "start_head_processes", autospec=True, side_effect=Node.start_head_processes
        ) as start,
    ):
        try:
            yield
        except Exception:
            for (node,), _ in start.call_args_list:
                node.kill_all_processes(check_alive=False, wait=True)
            raise


def has_apple_gpu() -> bool:
    """Whether the GPU that Ray counts on this machine is Apple's."""
    from ray._private.accelerators import AppleGPUAcceleratorManager

    return AppleGPUAcceleratorManager.get_current_node_num_accelerators() > 0


def lean_torch_trainer() -> "type[TorchTrainer]":
    """`TorchTrainer` without the helper processes that a trial has no use for."""
    from ray.train.torch import TorchTrainer

    class LeanTrainer(TorchTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            callbacks = super()._create_default_callbacks()  # type: ignore[misc]
            return [found for found in callbacks if type(found).__name__ not in UNUSED_TRAIN_CALLBACKS]

    return LeanTrainer


@contextmanager
def without_tune_snapshots() -> Iterator[None]:
    """Tune writes no trial into its own records, which nothing reads. No setting spares the last snapshot."""
    from ray.tune.execution.tune_controller import TuneController

    snapshot = TuneController.checkpoint

    def only_if_forced(controller: TuneController, force: bool = False, wait: bool = False) -> None:
        if force:  # Tune's results need the file to be there.
            snapshot(controller, force, wait)

    with mock.patch.multiple(TuneController, checkpoint=only_if_forced, _get_trial_checkpoints=lambda _: {}):
        yield


def cpu_has_bfloat16() -> bool:
    import torch

    return torch.cpu._is_avx512_bf16_supported()


def allow_any_batch_size(batch: "Tensor") -> None:
    """Ask `torch.compile` for kernels that suit any length of this tensor's first dimension."""
    import torch._dynamo

    torch._dynamo.maybe_mark_dynamic(batch, 0)


def is_batch_norm(module: "nn.Module") -> bool:
    from torch.nn.modules.batchnorm import _BatchNorm

    return isinstance(module, _BatchNorm)
