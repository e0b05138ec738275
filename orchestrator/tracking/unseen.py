"""What a version answered about images that it had not learnt. A later challenger is compared with that."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from mlflow import MlflowClient
from numpy.typing import NDArray

from coteach.core.files import load_arrays, save_arrays
from coteach.data.prepared import KEY_BYTES

FORMAT, FILE = 1, "unseen_predictions.safetensors"


@dataclass(frozen=True)
class UnseenPredictions:
    """Images are known by the digests of their files."""

    of_val: dict[bytes, int]
    """The cross-fitted class of each validation image."""
    learnt: frozenset[bytes]
    """The other images that the version trained on. It has no fair prediction of them."""

    def upload(self, client: MlflowClient, run_id: str) -> None:
        arrays: dict[str, np.ndarray] = {
            "val": _as_array(list(self.of_val)),
            "predicted": np.array(list(self.of_val.values()), np.int32),
            "learnt": _as_array(sorted(self.learnt)),
        }
        with tempfile.TemporaryDirectory() as scratch:
            save_arrays(file := Path(scratch, FILE), FORMAT, arrays)
            client.log_artifact(run_id, str(file))

    @classmethod
    def download(cls, client: MlflowClient, run_id: str) -> Self | None:
        """None for a version of an earlier release."""
        if FILE not in (artifact.path for artifact in client.list_artifacts(run_id)):
            return None
        with tempfile.TemporaryDirectory() as scratch:
            arrays = load_arrays(Path(client.download_artifacts(run_id, FILE, scratch)), FORMAT)
        of_val = zip(map(bytes, arrays["val"]), arrays["predicted"].tolist(), strict=True)
        return cls(dict(of_val), frozenset(map(bytes, arrays["learnt"])))


def _as_array(digests: list[bytes]) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(digests), np.uint8).reshape(-1, KEY_BYTES)
