"""Fetching an encoder from the Hugging Face hub. Once it is in the hub's own cache, no host is contacted."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from coteach.core.errors import InputError, root_cause
from coteach.networks.backbones import is_encoder_folder, is_hugging_face

DEFAULT_ENCODER, DEFAULT_SECOND_ENCODER = "facebook/dinov2-small", "timm/resnet18.a1_in1k"
DEFAULT_STUDENT = "timm/mobilenetv3_large_100.ra_in1k"
WEIGHTS, SHARDS = "model.safetensors", "model.safetensors.index.json"
PROCESSOR = "processor_config.json"
SECONDS_TO_ANSWER = 20
REVISIONS = {
    DEFAULT_ENCODER: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    DEFAULT_SECOND_ENCODER: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    DEFAULT_STUDENT: "96f46a1c52932f27492dff66c72378eb99b443a7",
}


def encoder_folder(name: str, revision: str | None, with_weights: bool, say: Callable[[str], None]) -> Path:
    """The folder that `name` is, or that holds the hub's model of that name. That is named for its commit."""
    if is_encoder_folder(name):
        return Path(name)
    if Path(name).is_absolute() or name.startswith((".", "~")) or name.count("/") > 1:
        raise InputError(f"The backbone {name} is no folder of a Hugging Face model, with a config.json.")

    try:
        folder = _fetch(name, "config.json", revision or REVISIONS.get(name), say).parent
        if is_hugging_face(name):
            _fetch_preprocessing(name, folder, say)
        if with_weights:
            _fetch_weights(name, folder, say)
    except Exception as error:  # The client passes on whatever its network library raises.
        remedy = (
            f"With no access to the hub, copy the model's config.json, preprocessor_config.json and "
            f"{WEIGHTS} into a folder, and give that as --backbone. --no-pretrained needs no download, "
            "and is far weaker on photographs."
            if is_hugging_face(name)
            else "--set views.encoder=null does without any second encoder."
        )
        raise InputError(
            f"Cannot fetch {name} from the Hugging Face hub ({type(error).__name__}: {root_cause(error)}). "
            f"Try the same command again later. {remedy}"
        ) from None
    return folder


def _fetch_preprocessing(name: str, folder: Path, say: Callable[[str], None]) -> None:
    """A model that also takes text, such as CLIP, may keep it in the file of its whole processor."""
    from huggingface_hub.errors import EntryNotFoundError

    if not (folder / PROCESSOR).exists():
        with suppress(EntryNotFoundError):
            _fetch(name, "preprocessor_config.json", folder.name, say)
            return
    _fetch(name, PROCESSOR, folder.name, say)


def _fetch_weights(name: str, folder: Path, say: Callable[[str], None]) -> None:
    from huggingface_hub.errors import EntryNotFoundError

    if not (folder / SHARDS).exists():
        with suppress(EntryNotFoundError):
            _fetch(name, WEIGHTS, folder.name, say)
            return
    index = json.loads(_fetch(name, SHARDS, folder.name, say).read_bytes())
    for shard in sorted(set(index["weight_map"].values())):
        _fetch(name, shard, folder.name, say)


def _fetch(name: str, file: str, revision: str | None, say: Callable[[str], None]) -> Path:
    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(name, file, revision=revision), str):
        return Path(cached)
    url = hub.hf_hub_url(name, file, revision=revision)
    size = hub.get_hf_file_metadata(url, timeout=SECONDS_TO_ANSWER, retry_on_errors=True).size
    if file.endswith(".safetensors"):
        source, cache = hub.constants.ENDPOINT, hub.constants.HF_HUB_CACHE
        say(f"Downloading {name} ({(size or 0) / 1e6:,.0f} MB) from {source} into {cache}, once.")
    return Path(hub.hf_hub_download(name, file, revision=revision))
