"""The names under which features are cached. Users' caches hold them, so a release test pins them.

A field of `EncoderSpec` enters a name only where it differs from its default. So adding one loses nothing.
"""

from pathlib import Path

from coteach.core.files import digest
from coteach.data.decoding import CENTRE_CROP
from coteach.data.prepared import Manifest, PreparedData
from coteach.networks.choosing import ChosenEncoder

EXACT = "float32"


def store_kind(encoder: ChosenEncoder, manifest: Manifest, precision: str) -> str:
    """Of the packs: a digest of all that an image's features depend on, beside its file."""
    spec = encoder.embedding_spec(manifest).model_dump_json(exclude={"id"}, exclude_defaults=True)
    key = repr((encoder.fingerprint, encoder.code, manifest.stored_size, spec))
    if manifest.framing != CENTRE_CROP:
        key += "Framing(fit={!r}, resampling={!r}, grey_range={!r})".format(*manifest.framing)
    return f"features-{digest(key + precision * (precision != EXACT))}"


def entry_folder(encoder: ChosenEncoder, data: PreparedData) -> Path:
    """Of the entry that points at the features of one prepared dataset."""
    fields = encoder.embedding_spec(data.manifest).model_dump(
        exclude={"id", "blueprint"}, exclude_defaults=True
    )
    fields = {"backbone": fields["backbone"], "classes": len(data.manifest.classes)} | fields
    spec = ", ".join(f"{name}={value!r}" for name, value in fields.items())
    key = f"({data.folder.name!r}, {encoder.fingerprint!r}, {encoder.code!r}, Architecture({spec}))"
    return data.folder.with_name(f"features-{digest(key + 'fast' * encoder.settings.fast_features)}")
