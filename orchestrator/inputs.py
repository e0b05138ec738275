"""What a run trains on: its dataset, its encoders, its prepared images, and what Pre-Cleaning reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cluster.address import has_cluster
from coteach.auditing import locations
from coteach.auditing.encoders import encoders_for
from coteach.core.mlflow_uris import store_uri, without_credentials
from coteach.core.terminal import Terminal
from coteach.core.user_code import source_digest
from coteach.data.dataset import Dataset
from coteach.data.parallel import ClusterPool
from coteach.data.prepare import prepare
from coteach.data.prepared import PreparedData
from coteach.networks.choosing import ChosenEncoder
from orchestrator.config.schema import Config
from orchestrator.config.trials import searched_encoders, searched_losses
from orchestrator.earlier_run import EarlierRun, open_earlier_run
from orchestrator.pre_cleaning import ExternalPredictions, open_external_predictions


@dataclass(frozen=True)
class Inputs:
    config: Config
    dataset: Dataset
    encoders: list[ChosenEncoder]
    prepared: PreparedData
    external: ExternalPredictions | None
    earlier: EarlierRun | None = None

    @property
    def digests(self) -> dict[str, str]:
        """All that makes a run, beside its settings. A file counts by its content, wherever it lies."""
        fingerprint, _, unlabelled = self.prepared.folder.name.partition("-")
        digests = {
            "name": locations.model_name(self.config),
            "tracking_uri": without_credentials(store_uri(self.config.tracking_uri)),
            "data.fingerprint": fingerprint,
            "data.unlabelled": unlabelled,
            "data.corrections": self.dataset.labels_fingerprint,
            "pre_cleaning.source": self.external.identity if self.external else None,
            "warm_start.source": self.earlier.identity if self.earlier else None,
            **{f"{encoder.id}.weights": encoder.fingerprint for encoder in self.encoders},
            **{f"{encoder.id}.code": encoder.code for encoder in self.encoders},
            **{f"{x.function}.code": source_digest(str(x.function)) for x in searched_losses(self.config)},
        }
        return {key: value for key, value in digests.items() if value}


def prepare_inputs(
    config: Config,
    dataset: Dataset,
    terminal: Terminal,
    before_decoding: Callable[[], None] = lambda: None,
    preprocessing: Mapping[str, Any] = {},
) -> Inputs:
    """All that can be checked is, before any image is decoded. `preprocessing` overrides some settings."""
    config.noise.numbered_map(dataset.classes)
    config.ensemble.weights_of(dataset.classes, np.ones(len(dataset.classes)))
    earlier = open_earlier_run(config)
    for loss in searched_losses(config):
        from coteach.networks.losses import try_out_loss

        try_out_loss(loss)
    cache, feeding = locations.cache_folder(config), config.changed(preprocessing)
    main, *_ = encoders = encoders_for(
        feeding, dataset.sides, cache, terminal.say, searched_encoders(feeding)
    )
    data = prepare(
        dataset,
        main.sizes.stored,
        config.data,
        cache,
        terminal,
        before_decoding,
        main.framing,
        cluster=cluster_pool(),
    )
    external = open_external_predictions(config, dataset, data, terminal)
    return Inputs(config, dataset, encoders, data, external, earlier)


def with_default_encoder(config: Config, dataset: Dataset) -> Config:
    """A command that names no backbone and no preset gets a pretrained encoder, if that suits the images."""
    wanted = config.command.for_photographs
    return wanted if wanted and dataset.sides.suit_an_encoder else config


def announce_default_encoder(given: Config, chosen: Config, terminal: Terminal) -> None:
    if chosen is not given:
        how = "frozen" if chosen.backbone.frozen else "to be fine-tuned"
        terminal.say(
            f"These images get the pretrained {chosen.backbone.name}, {how}. --backbone chooses another."
        )


def cluster_pool() -> ClusterPool | None:
    """On one machine, Ray is not even imported."""
    if not has_cluster():
        return None
    from cluster.decoding import decoding_on_ray

    return decoding_on_ray
