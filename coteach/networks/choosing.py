"""Settling each encoder, with its weights and its image sizes, before any image is decoded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from coteach.core.errors import InputError, root_cause
from coteach.core.files import digest
from coteach.core.user_code import source_digest
from coteach.data.decoding import Framing
from coteach.data.prepared import Manifest
from coteach.data.settings import Data
from coteach.data.sizes import ImageStatistics, Sizes
from coteach.networks.backbones import (
    WIDTH_ON_FROZEN_FEATURES,
    WIDTHS,
    BackboneError,
    Channels,
    Preprocessing,
    is_encoder_folder,
    is_factory,
    is_hugging_face,
)
from coteach.networks.encoder_cache import try_encoder
from coteach.networks.hub import encoder_folder
from coteach.networks.specs import MAIN_ENCODER, EncoderSettings, EncoderSpec, PooledLayer

# These fit any size, and need no trying out. That saves the driver from loading torch.
ALWAYS_FIT = ("small_cnn", "preact_resnet18")
# Most networks halve the side five times.
SMALLEST_USUAL_SIDE = 32


@dataclass(frozen=True)
class ChosenEncoder:
    """An encoder that is known to build. With the prepared data's statistics, it gives an `EncoderSpec`."""

    settings: EncoderSettings
    sizes: Sizes
    framing: Framing
    usual: Preprocessing
    features: int
    """How many the backbone gives."""
    weights: bytes | None = None
    """A safetensors file, if it is pretrained."""
    code: str | None = None
    """A digest of a blueprint or a factory's file, so that an edited network is a new one."""
    blueprint: str | None = None
    revision: str | None = None
    """The commit of a model from the Hugging Face hub."""
    layers: tuple[PooledLayer, ...] = ()
    """The hidden layers that it can give, or once it `is_view`, those that it does."""
    id: str = MAIN_ENCODER
    is_view: bool = False
    """Whether the teacher may use its features."""
    averages_turns: bool = False

    @cached_property
    def fingerprint(self) -> str | None:
        return digest(self.weights) if self.weights else None

    @property
    def width(self) -> int:
        """Of the layer that a member compresses."""
        return WIDTH_ON_FROZEN_FEATURES if self.settings.frozen else self.features

    def spec(self, manifest: Manifest | None = None, frozen: bool = False) -> EncoderSpec:
        """One that is not pretrained is normalised by the `manifest`'s statistics. `frozen` freezes any."""

        def statistic(name: str) -> Channels:
            shares = getattr(self.settings, name) or (self.weights and getattr(self.usual, name))
            return tuple(255 * share for share in shares) if shares else getattr(manifest, name)

        return EncoderSpec(
            id=self.id,
            backbone=self.settings.name,
            crop_size=self.sizes.crop,
            input_size=self.sizes.input,
            mean=statistic("mean"),
            std=statistic("std"),
            frozen_features=self.features if frozen or self.settings.frozen else None,
            blueprint=self.blueprint,
            averages_turns=self.averages_turns,
        )

    def embedding_spec(self, manifest: Manifest) -> EncoderSpec:
        """The frozen encoder that fills the cache of features."""
        return self.spec(manifest, frozen=True).model_copy(update={"layers": self.layers * self.is_view})

    def as_view(self, most_features: int) -> Self:
        """With those of its hidden layers that fit beside its usual features."""
        room, layers = most_features - self.features, []
        for layer in self.layers:
            if layer.width <= room:
                room -= layer.width
                layers.append(layer)
        return replace(self, layers=tuple(layers), is_view=True)

    def describe(self) -> str:
        state = "frozen" if self.settings.frozen else "pretrained" if self.weights else "from scratch"
        whole = {"pad": " Whole pictures are padded.", "squash": " Whole pictures are squashed."}
        side, name = self.sizes.input, self.settings.name
        return f"Backbone: {name}, {state}, at {side} x {side} pixels.{whole.get(self.framing.fit, '')}"


def choose_encoder(
    settings: EncoderSettings,
    data: Data,
    sides: ImageStatistics,
    cache: Path | None = None,
    say: Callable[[str], None] = print,
    must_export: bool = True,
    cuts_border: bool = True,
) -> ChosenEncoder:
    """Unless it `cuts_border`, the backbone sees all of the picture, whatever it is usually given."""
    name, size = settings.name, settings.image_size

    def chosen(size: int, usual: Preprocessing, *found: Any) -> ChosenEncoder:
        return ChosenEncoder(settings, *frame(data, sides, size, usual, cuts_border), usual, *found)

    if name in ALWAYS_FIT and not settings.is_pretrained:
        return chosen(size or min(sides.typical, data.max_image_size), Preprocessing(), WIDTHS[name])
    is_pinned = name.startswith("timm/") and settings.revision and settings.is_pretrained
    if is_hugging_face(name) or (is_pinned and not settings.weights):
        folder = encoder_folder(name, settings.revision, settings.is_pretrained and not settings.weights, say)
        with _refusing(name, size):
            tried, weights = try_encoder(folder, settings, size, must_export, cache)
        found = tried.features, weights, tried.blueprint and digest(tried.blueprint), tried.blueprint
        revision = None if is_encoder_folder(name) else folder.name
        return chosen(
            size or tried.preprocessing.size or 0, tried.preprocessing, *found, revision, tried.layers
        )

    from coteach.networks.backbones.libraries import preprocessing_of
    from coteach.networks.trying_out import inspect_backbone

    with _refusing(name, size):
        usual = preprocessing_of(name)
        size = size or _default_size(settings, min(sides.typical, usual.size or data.max_image_size), usual)
    with _refusing(name, size):
        features, weights, _, layers = inspect_backbone(
            name, size, settings.is_pretrained, settings.weights, must_export
        )
        code = source_digest(name) if is_factory(name) else None
        return replace(chosen(size, usual, features, weights, code), layers=layers)


def choose_encoders(
    wanted: Sequence[EncoderSettings],
    data: Data,
    sides: ImageStatistics,
    cache: Path | None,
    say: Callable[[str], None],
    must_export: bool = True,
    cuts_border: bool = True,
) -> list[ChosenEncoder]:
    """The first is the main one. All resize one stored square: its own, unless another sees more pixels."""
    main = choose_encoder(wanted[0], data, sides, cache, say, must_export, cuts_border)
    data = data.model_copy(update={"fit": main.framing.fit})
    others = [
        replace(
            choose_encoder(x, data, sides, cache, say, must_export, cuts_border),
            id=f"{MAIN_ENCODER}_{digest(x.model_dump_json(exclude_defaults=True), 10)}",
        )
        for x in wanted[1:]
    ]
    larger = [x.sizes for x in others if x.sizes.input > main.sizes.input]
    square = max([main.sizes, *larger], key=lambda sizes: sizes.crop)
    return [
        replace(x, sizes=replace(square, input=x.sizes.input), framing=main.framing) for x in (main, *others)
    ]


def frame(
    data: Data, sides: ImageStatistics, size: int, preprocessing: Preprocessing, cuts_border: bool = True
) -> tuple[Sizes, Framing]:
    fit: str = data.fit
    if fit == "auto":
        spares_ends = sides.lose_much_by_cropping or (not cuts_border and preprocessing.fit == "crop")
        fit = "squash" if spares_ends else preprocessing.fit
    return Sizes.for_input(size, sides, preprocessing.margin if cuts_border else 1, fit != "crop"), Framing(
        fit, preprocessing.resampling, data.grey_range or sides.grey_range
    )


@contextmanager
def _refusing(name: str, size: int | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A library, a hub or the user's own code can fail in any way.
        cause = error if isinstance(error, BackboneError) else f"{type(error).__name__}: {root_cause(error)}"
        where = f" at {size} x {size} pixels" if size else ""
        raise InputError(f"Cannot use the backbone {name}{where}: {cause}") from None


def _default_size(settings: EncoderSettings, of_images: int, usual: Preprocessing) -> int:
    from coteach.networks.trying_out import takes_size

    if usual.size and (settings.is_pretrained or usual.fixed_size):
        return usual.size
    # From scratch, enlarging the images would only cost time.
    options = of_images, max(of_images, SMALLEST_USUAL_SIDE), usual.size or of_images
    return next(
        (side for side in options[bool(usual.size) :] if takes_size(settings.name, side)), options[-1]
    )
