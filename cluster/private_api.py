"""Every private name of Ray that coteach uses. A minor release may rename them.

So `pyproject.toml` caps Ray at the tested minor, and `tests/cluster/test_private_api.py` tries each name.
Each function imports Ray when it is called.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from unittest import mock

if TYPE_CHECKING:
    from ray.train.torch import TorchTrainer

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
