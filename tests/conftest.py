import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure(config):
    """Before anything imports Ray or MLflow: a temporary home, and no contact with other hosts."""
    home = Path(tempfile.mkdtemp(prefix="coteach-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    # Without this file, a Ray head probes the clouds' metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "COTEACH_STORAGE"):
        os.environ.pop(name, None)
    os.environ.update(
        HOME=str(home),
        RAY_TMPDIR=str(home),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_MODEL_CATALOG_URI="",
        AWS_EC2_METADATA_DISABLED="true",
    )


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Three easy classes as train/, val/ and test/ folders. A fifth of the training labels is wrong."""
    from tests.support import write_dataset

    return write_dataset(tmp_path_factory.mktemp("data") / "colours")


@pytest.fixture(scope="session")
def prepared(folders, tmp_path_factory):
    from tests.support import prepare_paths

    splits = {split: folders / split for split in ("train", "val", "test")}
    return prepare_paths(tmp_path_factory.mktemp("cache"), **splits)
