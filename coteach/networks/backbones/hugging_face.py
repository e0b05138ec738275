"""Image encoders of the transformers library, from a folder. No code or pickle of the folder's is run."""

import inspect
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from coteach.networks.backbones import BackboneError, Preprocessing

transformers.logging.set_verbosity_error()  # It would list the classifier's tensors, which nothing wants.
transformers.logging.disable_progress_bar()


class ImageEncoder(nn.Module):
    """One vector an image: the model's pooled output, or else its class token, or else its tokens' mean."""

    def __init__(self, model: Any, has_trained_pooler: bool = True, takes_bgr: bool = False) -> None:
        super().__init__()
        if not has_trained_pooler:
            model.pooler = None
        self.model, self.has_trained_pooler, self.takes_bgr = model, has_trained_pooler, takes_bgr
        self.has_class_token = any(name.endswith("cls_token") for name, _ in model.named_parameters())
        can_resize = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if can_resize else {}
        if model.config.model_type == "dinov2":  # Only the class token leaves the last block's MLP.
            model.encoder.layer[-1].norm2.register_forward_pre_hook(_class_token_alone)

    @property
    def blueprint(self) -> str:
        """JSON, from which a worker builds the same network without the folder or the hub."""
        config = {key: value for key, value in self.model.config.to_dict().items() if key[0] != "_"}
        del config["transformers_version"]
        options = {"has_trained_pooler": self.has_trained_pooler, "takes_bgr": self.takes_bgr}
        return json.dumps({"config": config, **options}, default=str)

    @classmethod
    def from_blueprint(cls, blueprint: str) -> Self:
        options = json.loads(blueprint)
        config = transformers.AutoConfig.for_model(**options.pop("config"))
        return cls(transformers.AutoModel.from_config(config, dtype=torch.float32), **options)

    @classmethod
    def from_folder(cls, folder: Path, pretrained: bool, weights: Mapping[str, Tensor] | None = None) -> Self:
        """`weights` replace the folder's own. Of a model of images and text, the image's half is taken."""
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config = getattr(config, "vision_config", config)
        config.id2label, config.label2id = {}, {}
        if hasattr(config, "mask_ratio"):  # A masked autoencoder would hide most of each image.
            config.mask_ratio = 0.0
        kind: Any = transformers.MODEL_MAPPING[type(config)]
        if kind.main_input_name != "pixel_values":
            raise BackboneError(f"it is a {config.model_type} model, which takes no images")
        takes_bgr = bool(_response(_processor(folder), "red")[2] > _response(_processor(folder), "black")[2])
        if not pretrained:
            return cls(kind(config), takes_bgr=takes_bgr)
        model, loading = kind.from_pretrained(
            None if weights else folder,
            config=config,
            state_dict=weights,
            dtype=torch.float32,
            use_safetensors=True,
            local_files_only=True,
            output_loading_info=True,
        )
        missing = sorted(key for key in loading["missing_keys"] if not key.endswith("mask_token"))
        if needed := [key for key in missing if not key.startswith("pooler.")]:
            raise BackboneError(f"its weights lack {needed[0]} ({len(needed)} such tensors)")
        return cls(model, not missing, takes_bgr)

    def forward(self, images_BCHW: Tensor) -> Tensor:
        return self.forward_head(self._run(images_BCHW))

    def forward_intermediates(self, images_BCHW: Tensor) -> tuple[Any, Sequence[Tensor]]:
        """As timm's models have it: what `forward_head` takes, and the output of each block or stage."""
        output = self._run(images_BCHW, output_hidden_states=True)
        return output, (output.hidden_states or ())[1:]

    def _run(self, images_BCHW: Tensor, **options: bool) -> Any:
        return self.model(images_BCHW.flip(1) if self.takes_bgr else images_BCHW, **self.options, **options)

    def forward_head(self, output: Any) -> Tensor:
        if (pooled := getattr(output, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        hidden = output.last_hidden_state
        return hidden if hidden.dim() == 4 else hidden[:, 0] if self.has_class_token else hidden.mean(1)


def _class_token_alone(module: nn.Module, arguments: tuple[Tensor]) -> Tensor:
    return arguments[0][:, :1]


def preprocessing_in(folder: Path) -> Preprocessing:
    """Processors name their normalisation in many ways, so it is read off what one does to plain colours."""
    processor = _processor(folder)
    black_3, white_3 = _response(processor, "black"), _response(processor, "white")
    std_3 = 1 / (white_3 - black_3)
    size, scaled = _process(processor, "black").shape[-1], dict(processor.size)
    side = scaled.get("shortest_edge") or scaled.get("height") or size
    is_cropped = "shortest_edge" in scaled
    if share := getattr(processor, "crop_pct", None):  # ConvNeXt's and ResNet's, which squash from 384 up.
        side, is_cropped = (int(size / share), True) if size < 384 else (size, False)
    is_cropped = is_cropped or side > size
    return Preprocessing(
        size,
        tuple((-black_3 * std_3).round(5).tolist()),
        tuple(std_3.round(5).tolist()),
        fixed_size=True,
        margin=max(1, side / size),
        fit="crop" if is_cropped else "squash",
        resampling="bicubic" if processor.resample == Image.Resampling.BICUBIC else "bilinear",
    )


def _processor(folder: Path) -> Any:
    return transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)


def _process(processor: Any, colour: str) -> np.ndarray:
    return processor(Image.new("RGB", (64, 64), colour), return_tensors="pt")["pixel_values"][0].numpy()


def _response(processor: Any, colour: str) -> np.ndarray:
    return _process(processor, colour).astype(np.float64).mean((1, 2))
