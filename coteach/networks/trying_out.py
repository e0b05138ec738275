"""Trying a backbone out before a run, and turning its pretrained weights into one safetensors file.

Workers start from that file, so they need no hub, and every one of them gets the same weights.
"""

import math
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from coteach.networks.backbones import BackboneError, is_hugging_face
from coteach.networks.backbones.libraries import ExternalBackbone, build_backbone, count_features
from coteach.networks.checkpoints import to_stored
from coteach.networks.hidden_layers import offered_layers
from coteach.networks.specs import PooledLayer


def takes_size(name: str, size: int) -> bool:
    try:
        return count_features(build_backbone(name, size), size) > 0
    except (RuntimeError, AssertionError, ValueError):
        return False


class TriedBackbone(NamedTuple):
    features: int
    weights: bytes | None
    """If it is pretrained."""
    blueprint: str | None
    layers: tuple[PooledLayer, ...]


def inspect_backbone(
    name: str, size: int, pretrained: bool, file: Path | None, must_export: bool = True
) -> TriedBackbone:
    """Fails now where the export would. A Hugging Face encoder is named by its folder."""
    blueprint = None
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)  # What a factory leaves random must not change the weights' fingerprint.
        if is_hugging_face(name):
            from coteach.networks.backbones.hugging_face import ImageEncoder

            encoder = ImageEncoder.from_folder(Path(name), pretrained, _read(file) if file else None)
            backbone: nn.Module = ExternalBackbone(encoder)
            blueprint = encoder.blueprint
        else:
            backbone = build_backbone(name, size, download=pretrained and file is None)
            if file:
                _load(backbone, file)
    features = count_features(backbone, size)
    if isinstance(backbone, ExternalBackbone) and must_export:
        example = torch.zeros(2, 3, size, size)
        torch.export.export(backbone.eval(), (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    weights = safetensors.torch.save(to_stored(backbone.state_dict())) if pretrained else None
    return TriedBackbone(features, weights, blueprint, offered_layers(backbone, size) if pretrained else ())


def _load(backbone: nn.Module, file: Path) -> None:
    """Strictly, but for the classifier: a file that fits in part would train from random weights."""
    weights = {key.removeprefix("module."): value for key, value in _read(file).items()}
    network = backbone.network if isinstance(backbone, ExternalBackbone) else backbone
    removed = tuple(f"{module}." for module in getattr(backbone, "removed", ()))
    kept = {key: value for key, value in weights.items() if not key.startswith(removed)}
    try:
        missing, unexpected = network.load_state_dict(_at_own_resolution(network, kept), strict=False)
    except RuntimeError as error:
        raise BackboneError(f"{file} does not fit it: {str(error).splitlines()[1].strip()}") from None
    missing = [key for key in missing if key != "first_sites_turn"]
    for problem, keys in ("the file lacks", missing), ("the network has no place for", unexpected):
        if keys:
            raise BackboneError(f"{file} does not fit it: {problem} {keys[0]} ({len(keys)} such tensors)")


def _at_own_resolution(network: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A transformer's position embeddings, resampled to the network's grid of patches."""
    fitted, own = dict(weights), network.state_dict()
    for key in own.keys() & weights.keys() & {"pos_embed", "encoder.pos_embedding"}:
        if own[key].dim() == 3 and own[key].shape[1] != weights[key].shape[1]:
            from timm.layers import resample_abs_pos_embed

            side = math.isqrt(own[key].shape[1])  # The other tokens, such as the class token, are few.
            others = own[key].shape[1] - side**2
            fitted[key] = resample_abs_pos_embed(weights[key], [side, side], num_prefix_tokens=others)
    return fitted


def _read(file: Path) -> Mapping[str, Tensor]:
    if file.suffix == ".safetensors":
        return safetensors.torch.load_file(file)
    try:
        # This reader builds tensors and plain containers, and runs nothing from the file.
        weights = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError):
        weights = None
    for key in "state_dict", "model":  # Where training scripts put the weights.
        if isinstance(weights, Mapping) and isinstance(weights.get(key), Mapping):
            weights = weights[key]
    if not isinstance(weights, Mapping):
        raise BackboneError(f"{file} is not a state dict of plain tensors, and nothing else is loaded")
    return weights
