"""Turning an ensemble into a program that runs with PyTorch alone."""

import copy
import io
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from coteach.core.storage import Location
from coteach.data.run_data import PIXELS
from coteach.networks.backbones.built_in import SmallCNN
from coteach.networks.members import Encoder, Ensemble
from coteach.networks.outlier_score import OutlierScore
from coteach.networks.specs import MAIN_ENCODER, EncoderSpec
from coteach.quality.outlier_detector import OutlierDetector


class FromPixels(nn.Module):
    """An ensemble with its frozen encoders, each of which runs once for all of its heads.

    It takes uint8 images [B, side, side, RGB], and gives probabilities [B, C]. With an outlier detector,
    and the encoder whose features that was fitted to, it also gives outlier scores [B].
    """

    def __init__(
        self,
        ensemble: Ensemble,
        weights: Mapping[str, Location],
        detector: tuple[EncoderSpec, OutlierDetector] | None = None,
    ) -> None:
        super().__init__()
        needed = [*ensemble.encoders, *([detector[0]] if detector else [])]
        # An encoder that gives hidden layers gives its usual features too.
        self.specs = {x.id: x for x in sorted(needed, key=lambda x: len(x.layers)) if x.frozen_features}
        self.encoders = nn.ModuleDict({id: Encoder(spec, weights[id]) for id, spec in self.specs.items()})
        self.ensemble, self.outlier_score = ensemble, OutlierScore(detector[1]) if detector else None

    def forward(self, images_BHWC: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        inputs = {PIXELS: images_BHWC}
        for id, spec in self.specs.items():
            inputs[spec.input] = self.encoders[id](images_BHWC)
            inputs[id] = inputs[spec.input][:, : spec.frozen_features]
        if self.outlier_score is None:
            return self.ensemble(inputs)
        return self.ensemble(inputs), self.outlier_score(images_BHWC, inputs[MAIN_ENCODER])


def export_program(network: FromPixels, stored_size: int) -> bytes:
    """A `.pt2` archive for the CPU."""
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
