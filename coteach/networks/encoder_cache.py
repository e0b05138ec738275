"""Trying out an encoder from the hub or a folder. That takes ten seconds of imports, so it is cached.

backbones/KEY.json              a `TriedEncoder`
backbones/DIGEST.safetensors    its weights, under the names that workers load
"""

from contextlib import suppress
from importlib import metadata
from pathlib import Path

from pydantic import Field

from coteach.core.files import FormatError, Stored, digest, write_atomically
from coteach.networks.backbones import Preprocessing, is_hugging_face
from coteach.networks.hub import WEIGHTS
from coteach.networks.specs import Backbone, PooledLayer

FORMAT = 1


class TriedEncoder(Stored, serialize_by_alias=True):
    format: int = FORMAT
    preprocessing: Preprocessing = Field(alias="habits")
    features: int
    blueprint: str | None
    weights_digest: str | None
    exports: bool
    """Whether its export was tried too."""
    layers: tuple[PooledLayer, ...] | None = None
    """None if they were not looked for."""


def try_encoder(
    folder: Path, backbone: Backbone, size: int | None, must_export: bool, cache: Path | None
) -> tuple[TriedEncoder, bytes | None]:
    """With its weights, if it is pretrained."""
    files = [*sorted(filter(Path.is_file, folder.iterdir())), *filter(None, [backbone.weights])]
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_ctime_ns) for file in files]
    library = "transformers" if is_hugging_face(backbone.name) else "timm"
    key = digest(ascii((stamps, size, backbone.is_pretrained, metadata.version(library))))
    if cache:
        with suppress(FileNotFoundError, FormatError):
            tried = TriedEncoder.read(cache / f"backbones/{key}.json")
            stored = tried.weights_digest
            weights = (cache / f"backbones/{stored}.safetensors").read_bytes() if stored else None
            if (
                (weights and digest(weights)) == stored
                and tried.exports >= must_export
                and tried.layers is not None
            ):
                return tried, weights

    from coteach.networks.backbones.libraries import preprocessing_of
    from coteach.networks.trying_out import inspect_backbone

    if library == "timm":
        preprocessing, name = preprocessing_of(backbone.name), backbone.name
    else:
        from coteach.networks.backbones.hugging_face import preprocessing_in

        preprocessing, name = preprocessing_in(folder), str(folder)
    assert preprocessing.size
    features, weights, blueprint, layers = inspect_backbone(
        name,
        size or preprocessing.size,
        backbone.is_pretrained,
        folder / WEIGHTS if library == "timm" else backbone.weights,
        must_export,
    )
    stored = digest(weights) if weights else None
    tried = TriedEncoder(
        habits=preprocessing,
        features=features,
        blueprint=blueprint,
        weights_digest=stored,
        exports=must_export,
        layers=layers,
    )
    if cache:
        if weights:
            write_atomically(cache / f"backbones/{stored}.safetensors", weights)
        tried.save(cache / f"backbones/{key}.json")
    return tried, weights
