import shutil

import pytest
from typer.testing import CliRunner

from orchestrator.cli import app
from tests.photographs import PATCHES, write_photographs


def audit(root, name, *options):
    words = ["audit", "--train", root / "train.csv", *options, "--out", root / name]
    assert CliRunner().invoke(app, [*map(str, words), f"--set=data.cache={root / 'cache'}"]).exit_code == 0
    return root / name


@pytest.fixture(scope="package")
def audited(tmp_path_factory):
    """An audit with no trusted images. With no backbone, opening it loads no torch."""
    return audit(write_photographs(tmp_path_factory.mktemp("insects")), "audit", "--preset=quick").parent


@pytest.fixture(scope="package")
def audited_with_features(audited):
    return audit(audited, "with features", *PATCHES)


@pytest.fixture
def out(audited, tmp_path):
    return shutil.copytree(audited / "audit", tmp_path / "audit")


@pytest.fixture
def sure_out(audited_with_features, tmp_path):
    """Its junk is set aside, and the teacher is sure of the rest."""
    return shutil.copytree(audited_with_features, tmp_path / "with features")
