"""Model versions and their aliases."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import cast

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from coteach.core.errors import root_cause
from coteach.core.files import digest
from coteach.data.prepared import Manifest
from coteach.quality import metrics
from coteach.serving.mlflow_store import all_pages
from orchestrator.tracking.alias_lock import alias_lock
from orchestrator.tracking.champion_history import CHAMPION, crown
from orchestrator.tracking.comparison import (
    LEARNT_VAL,
    Challenger,
    Comparison,
    LabelledFiles,
    compare_with_champion,
)
from orchestrator.tracking.lineage import source_tags
from orchestrator.tracking.tracker import Tracker
from orchestrator.tracking.unseen import UnseenPredictions

LATEST, MODEL = "latest-run", "model"
CLASSES, VAL_FINGERPRINT, SCORE = "classes_fingerprint", "val_fingerprint", "cross_fitted_val_accuracy"
TRUSTED_VAL, METRIC, DATA, REPRODUCED = "trusted_val", "metric", "data_fingerprint", "reproduced"
ENCODERS, TRIALS, PARENT_MODEL = "encoders", "trials", "parent"
ONNX_BYTES, LATENCY, PARENT_LATENCY = "onnx_bytes", "latency_ms", "parent_latency_ms"


class Registry:
    def __init__(self, tracker: Tracker, classes: Sequence[str], unseen: UnseenPredictions) -> None:
        """Both are about the run's own model."""
        self._classes, self._unseen = classes, unseen
        self.tracker, self.client, self.name = tracker, tracker.client, tracker.name

    def add_version(
        self,
        folder: Path,
        manifest: Manifest,
        score: float,
        metric: metrics.Metric = "accuracy",
        *,
        on_probation: bool = False,
        learnt_val: bool = False,
        lineage: Mapping[str, str] = {},
    ) -> ModelVersion:
        """Log a saved model as the parent run's, register it, and point `latest-run` at it.

        A version `on_probation` cannot be champion before `mark_reproduced`, wherever the run is killed.
        `lineage` becomes the version's tags, and the logged model's params.
        """
        run_id = self.tracker.run_id
        create_model(self.client, self.name)
        # A run that was interrupted may have its version, whose files must then stay as they are.
        versions = all_pages(partial(self.client.search_model_versions, f"name = '{self.name}'"))
        earlier = [version for version in versions if version.run_id == run_id and version.status == "READY"]
        model_id = self.tracker.model_id = self._logged_model(lineage)
        if not earlier:
            self.client.log_model_artifacts(model_id, str(folder))
            self.client.finalize_logged_model(model_id, "READY")
            self._unseen.upload(self.client, run_id)
        tags = {
            **lineage,
            DATA: self.tracker.data_fingerprint,
            VAL_FINGERPRINT: manifest.val_fingerprint,
            # A fingerprint, because a thousand class names do not fit in a tag.
            CLASSES: digest(json.dumps(manifest.classes)),
            SCORE: str(score),
            METRIC: metric,
            TRUSTED_VAL: str(manifest.trusted_val),
            **({LEARNT_VAL: "True"} if learnt_val else {}),
            **({REPRODUCED: "False"} if on_probation else {}),
        }
        # Given `models:/ID`, a local registry would look in the process's default store, and not in ours.
        files = self.client.get_logged_model(model_id).artifact_location
        version = (
            self.client.get_model_version(self.name, earlier[0].version)  # A search may leave out the tags.
            if earlier
            else self.client.create_model_version(self.name, files, run_id, tags, model_id=model_id)
        )
        # By this tag, MLflow's page of the logged model leads to the version.
        link = json.dumps([{"name": self.name, "version": version.version}])
        self.client.set_logged_model_tags(model_id, {MLFLOW_MODEL_VERSIONS: link})
        with alias_lock(self.client, self.name, int(version.version)):
            if int(self._holder(LATEST) or 0) < int(version.version):
                self.client.set_registered_model_alias(self.name, LATEST, version.version)
        return version

    def _logged_model(self, params: Mapping[str, str]) -> str:
        """Its id."""
        client, run_id = self.client, self.tracker.run_id
        if (outputs := client.get_run(run_id).outputs) and outputs.model_outputs:
            return outputs.model_outputs[0].model_id
        model = client.create_logged_model(
            self.tracker.experiment_id, MODEL, run_id, source_tags(), dict(params)
        )
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
        return model.model_id

    def mark_reproduced(self, version: ModelVersion, reproduced: bool = True) -> ModelVersion:
        self.client.set_model_version_tag(self.name, version.version, REPRODUCED, str(reproduced))
        return self.client.get_model_version(self.name, version.version)

    def challenge_champion(self, version: ModelVersion, val: LabelledFiles) -> tuple[bool, str]:
        """Move `champion` to this version if it has earned it. Returns whether it moved, and why."""
        while True:
            holder = self._holder(CHAMPION)
            wins, reason = self._judge(version, holder, val)  # It can take minutes, so the lock comes after.
            if not wins:
                return False, reason
            with alias_lock(self.client, self.name, int(version.version)):
                if self._holder(CHAMPION) == holder:
                    crown(self.client, self.name, int(version.version), reason, is_automatic=True)
                    return True, reason

    def _holder(self, alias: str) -> str | None:
        number = self.client.get_registered_model(self.name).aliases.get(alias)
        return None if number is None else str(number)

    def _judge(self, version: ModelVersion, holder: str | None, val: LabelledFiles) -> tuple[bool, str]:
        if is_reproduced(version) is False:
            return False, "It is not made champion, as it has not reproduced its validation predictions."
        if version.tags[TRUSTED_VAL] != "True":
            return False, "It is not made champion, as no trusted labels have scored it."
        if holder is None:
            return True, f"Version {version.version} is now the champion. The model had no champion before."
        champion = self.client.get_model_version(self.name, holder)
        if champion.version == version.version:
            return True, "It is the champion."
        stays = f"Version {champion.version} stays champion"
        metric, score = _metric(version), float(version.tags[SCORE])
        challenger = Challenger(score, metric, self._classes, val, self._unseen)
        if champion.tags.get(CLASSES) != version.tags[CLASSES]:
            return (
                False,
                f"{stays}: the two have different classes. {self._on_shared_classes(challenger, champion)}",
            )

        has_same_val = champion.tags.get(VAL_FINGERPRINT) == version.tags[VAL_FINGERPRINT]
        if has_same_val and _metric(champion) == metric:
            result = Comparison(score, float(champion.tags[SCORE]))
        else:
            try:
                result = compare_with_champion(self.tracker, challenger, champion)
            except Exception as error:  # A model from another machine or release can fail in any way.
                return False, f"{stays}: it could not be scored on these images ({root_cause(error)})."
        figures = (
            f"{result.of_challenger:.1%} (cross-fitted) against version {champion.version}'s "
            f"{result.of_champion:.1%} on the same validation images"
        )
        figures += f", less {result.left_out:,} that the champion trained on." if result.left_out else "."
        if result.allowance:
            figures += " It was chosen on images that are new to the champion, "
            figures += f"so it must lead by {100 * result.allowance:.1f} points."
        if result.of_challenger - result.allowance > result.of_champion:
            return True, f"It is the new champion, with {figures}"
        return False, f"{stays}: this one has {figures}"

    def _on_shared_classes(self, challenger: Challenger, champion: ModelVersion) -> str:
        try:
            result = compare_with_champion(self.tracker, challenger, champion)
        except Exception as error:  # A model from another machine or release can fail in any way.
            return f"They could not be compared ({root_cause(error)})."
        return (
            f"On the validation images of the {result.classes:,} that they share, this one has "
            f"{result.of_challenger:.1%} (cross-fitted) and the champion {result.of_champion:.1%}. "
            "`coteach promote` replaces it."
        )


def create_model(client: MlflowClient, name: str) -> None:
    """Unless it exists."""
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"):
            raise


def is_reproduced(version: ModelVersion) -> bool | None:
    """None for a version that was registered without the check."""
    return version.tags[REPRODUCED] == "True" if REPRODUCED in version.tags else None


def _metric(version: ModelVersion) -> metrics.Metric:
    return cast(metrics.Metric, version.tags.get(METRIC, "accuracy"))
