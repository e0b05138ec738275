"""Whether PyTorch can train on this machine's GPUs. Ray counts some on which it cannot."""

import os
import subprocess
import sys
from pathlib import Path

from cluster.private_api import has_apple_gpu

APPLE = "coteach trains with CUDA, and Apple's GPU has none"


def why_gpus_fail() -> str | None:
    """For a machine on which Ray counts GPUs. They are tried in another process, which frees them again."""
    if has_apple_gpu():
        return APPLE
    script = "from coteach.core.cuda import why_cuda_fails; print(why_cuda_fails() or '', end='')"
    paths = [str(Path(__file__).parent.parent), *sys.path]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    tried = subprocess.run([sys.executable, "-P", "-c", script], env=env, capture_output=True, text=True)
    return (
        f"trying them ended with the status {tried.returncode}" if tried.returncode else tried.stdout or None
    )
