"""Whether PyTorch can compute on this machine's GPUs. It counts some on which it cannot."""

import warnings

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
