"""Recording a training step as a CUDA graph, which the host then launches with one call."""

import gc
import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

# cuDNN chooses its kernels, and the libraries allocate their workspaces, in the first steps.
WARM_UP_STEPS = 3


class CaptureError(RuntimeError):
    """A replay would not do what the step does."""


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def capture(step: Callable[..., Tensor], example: Sequence[Tensor]) -> Callable[..., Tensor]:
    """A replay of `step`, for arguments like `example`. Each call overwrites the result of the one before.

    This runs the step several times, and the caller must undo that.
    """
    arguments = [tensor.clone() for tensor in example]
    drawn = _host_draws(arguments[0].device)
    step(*arguments)
    if _host_draws(arguments[0].device) != drawn:
        raise CaptureError("the network draws random numbers on the host, and every replay would repeat them")
    replay, result = record(lambda: step(*arguments))

    def replay_with(*given: Tensor) -> Tensor:
        for argument, tensor in zip(arguments, given, strict=True):
            argument.copy_(tensor)
        replay()
        return result

    return replay_with


def _host_draws(device: torch.device) -> object:
    """The state of every usual generator but the device's."""
    of_numpy = np.random.get_state(legacy=False)["state"]
    of_torch = None if device.type == "cpu" else torch.get_rng_state().tolist()
    return of_torch, random.getstate(), of_numpy["key"].tolist(), of_numpy["pos"]


def record(work: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
    """The function that replays `work`, and the tensor in which it leaves its result."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    spare = generator.clone_state()
    # Collecting an earlier trial's graph in the middle of this capture would break it.
    gc.collect()
    gc.disable()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # Each stream has its own cache, and only one should hold a step's activations.
    try:
        # `torch.cuda.graph` switches streams too, but does not switch back if the capture fails.
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_STEPS - 1):
                work()
            _refuse_waiting_for_the_device(work)
            # Another thread may be writing a checkpoint, or pinning the next images.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                result = work()
    except Exception:
        # After a broken capture, some versions of torch refuse every draw from the generator's old state.
        generator.graphsafe_set_state(spare)
        raise
    finally:
        gc.enable()
        torch.cuda.synchronize()
    return graph.replay, result


def _refuse_waiting_for_the_device(work: Callable[[], Tensor]) -> None:
    """The usual reason why a step cannot be captured, found before there is a capture to break."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        work()
    finally:
        torch.cuda.set_sync_debug_mode(before)
