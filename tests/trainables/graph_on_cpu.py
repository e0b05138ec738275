"""A CUDA graph's rules on a CPU: a replay repeats the operators on the same memory, and runs no Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("a value was read back from the device")
        result = operator(*args, **kwargs or {})
        self.calls.append((operator, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, recorded in self.calls:
            results = tree_leaves(operator(*args, **kwargs))
            for kept, new in zip(tree_leaves(recorded), results, strict=True):
                if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)


def record(work):
    with Tape() as tape:
        result = work()
    return tape.replay, result
