"""A `Blend` of views as a part of a network, so that a teacher of several views can be exported."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from coteach.data.run_data import PIXELS
from coteach.data.thumbnails import averaging_matrix
from coteach.networks.specs import EncoderSpec
from coteach.quality.blending import Blend


class BlendedFeatures(nn.Module):
    """From each view's input, by its name, to the teacher's features [B, E]."""

    mean_D: Tensor
    scales_D: Tensor
    axes_DE: Tensor
    offset_E: Tensor
    shrink: Tensor

    def __init__(self, views: Sequence[EncoderSpec], features: int) -> None:
        super().__init__()
        self.inputs = [view.input for view in views]
        self.widths = [width for view in views for width in view.widths]
        for view in views:
            if view.input == PIXELS:
                shrink = torch.from_numpy(averaging_matrix(view.crop_size, view.input_size))
                self.register_buffer("shrink", shrink, persistent=False)
        width = sum(self.widths)
        shapes = {
            "mean_D": (width,),
            "scales_D": (width,),
            "axes_DE": (width, features),
            "offset_E": (features,),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, inputs: Mapping[str, Tensor]) -> Tensor:
        of_views = [
            self._thumbnails(inputs[name]) if name == PIXELS else inputs[name] for name in self.inputs
        ]
        parts = ((torch.cat(of_views, 1) - self.mean_D) * self.scales_D).split(self.widths, 1)
        return (
            torch.cat([functional.normalize(part, dim=1) for part in parts], 1) @ self.axes_DE + self.offset_E
        )

    def adopt(self, blend: Blend) -> None:
        self.load_state_dict({name: torch.tensor(getattr(blend, name)) for name in self.state_dict()})

    def _thumbnails(self, images_BHWC: Tensor) -> Tensor:
        return (self.shrink @ images_BHWC.permute(0, 3, 1, 2).float() @ self.shrink.T).flatten(1)
