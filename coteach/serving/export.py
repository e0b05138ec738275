"""Turning an ensemble into a program that runs with PyTorch alone."""

import copy
import io

import torch
from torch import nn

from coteach.core.storage import Location
from coteach.networks.backbones.built_in import SmallCNN
from coteach.networks.members import Encoder, Ensemble
from coteach.networks.outlier_score import WithOutlierScore
from coteach.quality.outlier_detector import OutlierDetector


def export_ensemble(
    ensemble: Ensemble,
    stored_size: int,
    weights: Location | None = None,
    outlier_detector: OutlierDetector | None = None,
) -> bytes:
    """A `.pt2` archive for the CPU: uint8 images [B, side, side, RGB] in, probabilities [B, C] out.

    A frozen backbone, with these `weights`, runs once for all members. With a `outlier_detector`, the program has
    a second output: outlier scores [B].
    """
    architecture, is_frozen = ensemble.architecture, bool(ensemble.architecture.frozen_features)
    network: nn.Module = ensemble
    if outlier_detector:
        network = WithOutlierScore(Encoder(architecture, weights), ensemble, outlier_detector, is_frozen)
    elif is_frozen:
        network = nn.Sequential(Encoder(architecture, weights), ensemble)
    network = copy.deepcopy(network).cpu().eval()
    for backbone in [module for module in network.modules() if isinstance(module, SmallCNN)]:
        backbone.fold_batch_norms()
    # An example batch of one would fix the batch size.
    example_BHWC = torch.zeros(2, stored_size, stored_size, 3, dtype=torch.uint8)
    program = torch.export.export(
        network.requires_grad_(False),
        (example_BHWC,),
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
    )
    # PyTorch falls back on unpickling when it reads example inputs, and the model does not need them.
    program.example_inputs = None
    archive = io.BytesIO()
    torch.export.save(program, archive)
    return archive.getvalue()
