"""Whether PyTorch can train on this machine's GPUs. Ray counts GPUs that it cannot, and so does PyTorch."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

from cluster.private_api import has_apple_gpu

APPLE = "coteach trains with CUDA, and Apple's GPU has none"
# A GPU that other work has filled may be free when a trial starts.
SIGNS_OF_A_BUSY_GPU = ("out of memory", "busy or unavailable")


def run_a_kernel(device: str) -> None:
    """Raises if the device cannot compute. Allocating alone succeeds on a card that torch has dropped."""
    import torch

    torch.ones(1, device=device).add(1)
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)


def why_cuda_fails() -> str | None:
    """Tries each GPU in this process, which then holds a CUDA context on it."""
    import torch

    with warnings.catch_warnings(action="ignore"):
        try:
            for number in range(max(1, torch.cuda.device_count())):
                run_a_kernel(f"cuda:{number}")
        except Exception as error:  # A missing driver, an old one and a CPU build each raise their own.
            cause = str(error).strip().partition("\n")[0]
            if not any(sign in cause for sign in SIGNS_OF_A_BUSY_GPU):
                return f"torch {torch.__version__} says: {cause.rstrip('.')}"
    return None


def why_gpus_fail() -> str | None:
    """For a machine on which Ray counts GPUs. They are tried in another process, which frees them again."""
    if has_apple_gpu():
        return APPLE
    script = "from cluster.gpus import why_cuda_fails; print(why_cuda_fails() or '', end='')"
    paths = [str(Path(__file__).parent.parent), *sys.path]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    tried = subprocess.run([sys.executable, "-P", "-c", script], env=env, capture_output=True, text=True)
    return (
        f"trying them ended with the status {tried.returncode}" if tried.returncode else tried.stdout or None
    )
