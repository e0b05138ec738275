"""A member (one network, with its mask and temperatures) and an ensemble of members.

Images are laid out as stored: BHWC, RGB, on a scale of 0 to 255. With a frozen encoder a member is only
a small head, and its inputs are features, [B, K], instead of images.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from coteach.core.storage import Location
from coteach.data.run_data import PIXELS
from coteach.networks.backbones.built_in import VGG19, FeatureHead
from coteach.networks.backbones.libraries import build_backbone, count_features
from coteach.networks.blended_features import BlendedFeatures
from coteach.networks.compression import NestedDropout, build_mask
from coteach.networks.hidden_layers import features_with_layers
from coteach.networks.kernel_features import KernelFeatures
from coteach.networks.losses import losses_by, recover_probabilities
from coteach.networks.specs import EncoderSpec, MemberSpec
from coteach.networks.trainable import set_trainable
from coteach.quality.calibration import LOG_FLOOR, SMALLEST_PROBABILITY
from coteach.quality.types import Correction


class Encoder(nn.Module):
    """crop -> normalise -> resize -> backbone."""

    mean: Tensor
    std: Tensor
    shrinking: Tensor
    augment: Callable[[Tensor], Tensor] | None = None
    """In training, for images at the backbone's size, where there are often far fewer pixels to move."""

    def __init__(self, spec: EncoderSpec, weights: Location | bytes | None = None) -> None:
        """`weights` are a safetensors file, or its content."""
        super().__init__()
        self.spec, crop, size = spec, spec.crop_size, spec.input_size
        self.backbone = build_backbone(spec.backbone, size, blueprint=spec.blueprint)
        if weights:
            content = weights if isinstance(weights, bytes) else weights.read_bytes()
            self.backbone.load_state_dict(safetensors.torch.load(content))
        if spec.stages:
            network: Any = self.backbone.network
            network.prune_intermediate_layers([spec.stages - 1])
        # A whole row each: a CPU cannot vectorise a broadcast over three channels.
        for name, of_channels in ("mean", spec.mean), ("std", spec.std):
            row_WC = torch.tensor(of_channels).repeat(crop, 1)
            self.register_buffer(name, row_WC, persistent=False)
        if size < crop:  # Antialiased, and as a matrix, so that ONNX computes the very same.
            matrix = functional.interpolate(
                torch.eye(crop)[None, None], (size, crop), mode="bilinear", antialias=True
            )
            self.register_buffer("shrinking", matrix[0, 0], persistent=False)

    def preprocess(self, images_BHWC: Tensor) -> Tensor:
        """An image that is larger than the crop is cut to its centre."""
        crop, size = self.spec.crop_size, self.spec.input_size
        start = (images_BHWC.shape[1] - crop) // 2
        centre_BHWC = images_BHWC[:, start : start + crop, start : start + crop]
        if self.training and self.augment and size < crop and centre_BHWC.is_cpu:  # Far quicker, as bytes.
            small_BCHW = functional.interpolate(
                centre_BHWC.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True
            )
            centre_BHWC, crop = small_BCHW.permute(0, 2, 3, 1), size
        images_BCHW = ((centre_BHWC - self.mean[:crop]) / self.std[:crop]).permute(0, 3, 1, 2)
        if size < crop:
            images_BCHW = self.shrinking @ images_BCHW @ self.shrinking.T
        elif size > crop:
            images_BCHW = functional.interpolate(images_BCHW, size, mode="bicubic")
        return self.augment(images_BCHW) if self.training and self.augment else images_BCHW

    def forward(self, images_BHWC: Tensor) -> Tensor:
        images_BCHW = self.preprocess(images_BHWC)
        if not self.spec.averages_turns:
            return self._features(images_BCHW)
        two_BCHW = torch.cat([images_BCHW, images_BCHW.transpose(2, 3).flip(2)])
        return self._features(torch.cat([two_BCHW, two_BCHW.flip(2, 3)])).unflatten(0, (4, -1)).mean(0)

    def _features(self, images_BCHW: Tensor) -> Tensor:
        if self.spec.layers:
            return features_with_layers(self.backbone, images_BCHW, self.spec.layers)
        return self.backbone(images_BCHW)


class Member(nn.Module):
    """encoder -> mask -> linear head."""

    encoder: nn.Module
    compiled_backbone: Callable[[Tensor], Tensor] | None = None
    """For training steps. Validation calls the encoder itself, and so compiles nothing more."""
    t1_now: Tensor | None = None
    """If t1 is warmed up."""

    def __init__(self, spec: MemberSpec, weights: Location | None = None) -> None:
        """`weights` are the backbone's to start from."""
        super().__init__()
        self.spec, encoder = spec, spec.encoder
        if fitted := spec.fitted:
            layers: list[nn.Module] = [] if encoder.frozen_features else [Encoder(encoder, weights)]
            if fitted.views:
                layers.append(BlendedFeatures(fitted.views, fitted.features))
            if fitted.landmarks:
                layers.append(KernelFeatures(fitted.features, fitted.landmarks, spec.classes))
            self.encoder = nn.Sequential(*layers)
            features = fitted.landmarks + spec.classes if fitted.landmarks else fitted.features
        elif encoder.frozen_features:
            self.encoder, features = FeatureHead(encoder.frozen_features), FeatureHead.features
        else:
            self.encoder = Encoder(encoder, weights)
            features = count_features(self.encoder.backbone, encoder.input_size)
            set_trainable(self.encoder.backbone, spec.trainable)
        self.mask = build_mask(spec, features)
        self.head = nn.Linear(features, spec.classes)
        if encoder.blueprint and not encoder.frozen_features:
            nn.init.zeros_(self.head.weight)  # A random head's first gradients would damage the encoder.

    @property
    def views(self) -> Sequence[EncoderSpec]:
        """Those of a teacher that blends several. Any other member takes only its encoder's input."""
        return self.spec.fitted.views if self.spec.fitted else ()

    @property
    def kept_features(self) -> int:
        return int(self.mask.kept) if isinstance(self.mask, NestedDropout) else self.head.in_features

    def average_turns(self) -> None:
        """From now on it sees each image's four quarter turns, if it has learnt any turn."""
        if self.spec.learnt_any_turn and isinstance(self.encoder, Encoder):
            self.encoder.spec = self.spec.encoder.model_copy(update={"averages_turns": True})
            self.spec = self.spec.model_copy(update={"encoder": self.encoder.spec})

    def forward(self, images_BHWC: Tensor) -> Tensor:
        encoder = self.encoder
        if self.training and isinstance(encoder, Encoder) and isinstance(encoder.backbone, VGG19):
            return self.head(encoder.backbone.masked_in_turn(encoder.preprocess(images_BHWC), self.mask))
        if self.compiled_backbone and isinstance(encoder, Encoder):
            return self.head(self.mask(self.compiled_backbone(encoder.preprocess(images_BHWC))))
        return self.head(self.mask(encoder(images_BHWC)))

    def loss(self, images_BHWC: Tensor, targets_BC: Tensor) -> Tensor:
        """The loss of each image."""
        return losses_by(self.spec.loss, self(images_BHWC), targets_BC, self.t1_now)

    def probabilities(self, features_BK: Tensor) -> Tensor:
        """From the encoder's output."""
        return recover_probabilities(self.head(self.mask(features_BK)), self.spec.loss.t1, self.spec.loss.t2)


class Corrector(nn.Module):
    """`calibration.correct`, as a part of a model."""

    biases_C: Tensor
    matrix_CC: Tensor | None

    def __init__(self, correction: Correction) -> None:
        super().__init__()
        self.scale = correction.scale
        self.register_buffer("biases_C", torch.tensor(correction.biases))
        self.register_buffer("matrix_CC", torch.tensor(correction.matrix) if correction.matrix else None)

    def forward(self, probabilities_BC: Tensor) -> Tensor:
        log_p_BC = probabilities_BC.clamp(min=SMALLEST_PROBABILITY).log()
        logits_BC = self.scale * log_p_BC + self.biases_C
        if self.matrix_CC is not None:
            clipped_BC = log_p_BC.clamp(min=LOG_FLOOR)
            logits_BC = logits_BC + (clipped_BC - clipped_BC.mean(1, keepdim=True)) @ self.matrix_CC
        return torch.softmax(logits_BC, -1)


class Ensemble(nn.Module):
    """The mean of its parts' probabilities, sharpened or softened by a calibration temperature.

    Logits are not averaged: they are not comparable between members with different t1 and t2.
    """

    def __init__(
        self,
        parts: "Sequence[Member | Ensemble]",
        temperature: float = 1,
        correction: Correction | None = None,
        flip: bool = False,
        weights: Sequence[float] | None = None,
    ) -> None:
        """With `flip`, the mean is also over each image's mirror image. `weights` sum to 1."""
        super().__init__()
        self.parts = nn.ModuleList(parts)
        self.temperature, self.flip = temperature, flip
        self.factors = [len(parts) * weight for weight in weights] if weights else [1] * len(parts)
        self.corrector = Corrector(correction) if correction else nn.Identity()

    @property
    def encoders(self) -> list[EncoderSpec]:
        """Those of its members, without repeats."""
        members = (part for part in self.modules() if isinstance(part, Member))
        return list(
            dict.fromkeys(spec for member in members for spec in member.views or [member.spec.encoder])
        )

    def forward(self, inputs: Tensor | Mapping[str, Tensor]) -> Tensor:
        """`inputs` are one batch of each input that a member needs, by its name, or of the only one."""
        batches = [
            dict.fromkeys((x.input for x in self.encoders), inputs) if isinstance(inputs, Tensor) else inputs
        ]
        if self.flip:
            batches.append({name: x.flip(2) if name == PIXELS else x for name, x in batches[0].items()})
        probabilities = [
            factor * _probabilities(part, batch)
            for batch in batches
            for part, factor in zip(self.parts, self.factors, strict=True)
        ]
        return self.corrector(torch.softmax(torch.stack(probabilities).mean(0).log() / self.temperature, -1))


def _probabilities(part: nn.Module, inputs: Mapping[str, Tensor]) -> Tensor:
    if not isinstance(part, Member):
        return part(inputs)
    return part.probabilities(part.encoder(inputs if part.views else inputs[part.spec.encoder.input]))
