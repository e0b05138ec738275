"""Lending a PyTorch device to the array core, which knows no PyTorch."""

import torch

from coteach.quality.kernel import Device


def arrays_on(device: torch.device) -> Device:
    return Device(
        put=lambda array: torch.tensor(array, device=device),
        get=lambda tensor: tensor.cpu().numpy(),
        exp=torch.exp,
        double=torch.Tensor.double,
    )
