"""Each private name that coteach uses is there, and does its job."""

import re
import tomllib
from importlib import metadata

import torch
from packaging.requirements import Requirement
from packaging.version import Version
from ray.train import RunConfig
from ray.train.torch import TorchTrainer

from cluster import private_api
from coteach.networks import private_torch
from tests.support import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
PRIVATE_NAME = r"\b(ray|torch|torchvision|timm|mlflow|optuna)(\.\w+)*(\.| import (\w+, )*)_[a-zA-Z]"


def test_no_other_module_uses_a_private_name_of_a_library():
    packages = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    files = (file for package in packages for file in (REPOSITORY / package).rglob("*.py"))
    found = {file.name for file in files if re.search(PRIVATE_NAME, file.read_text())}
    assert found == {"private_api.py", "private_torch.py"}


def test_ray_and_torch_are_capped_below_their_next_minor():
    allowed = {found.name: found.specifier for found in map(Requirement, PROJECT["project"]["dependencies"])}
    for name, tested in ("ray", Version("2.61")), ("torch", Version("2.14")):
        assert metadata.version(name) in allowed[name]
        assert tested in allowed[name] and f"{tested.major}.{tested.minor + 1}" not in allowed[name]


def test_the_lean_trainer_lacks_only_the_unused_callbacks(cluster, tmp_path):
    def callbacks(kind):
        trainer = kind(print, run_config=RunConfig(storage_path=str(tmp_path)))
        return {type(callback).__name__ for callback in trainer._create_default_callbacks()}

    left_out = callbacks(TorchTrainer) - callbacks(private_api.lean_torch_trainer())
    assert left_out == private_api.UNUSED_TRAIN_CALLBACKS


def test_the_names_in_torch():
    assert private_torch.cpu_has_bfloat16() in (True, False)
    assert private_torch.is_batch_norm(torch.nn.SyncBatchNorm(2)) and not private_torch.is_batch_norm(
        torch.nn.ReLU()
    )
    graphs = []
    double = torch.compile(
        lambda x: 2 * x, backend=lambda graph, _: graphs.append(graph) or graph, dynamic=False
    )
    for batch in torch.ones(4, 3), torch.ones(6, 3):
        private_torch.allow_any_batch_size(batch)
        double(batch)
    assert len(graphs) == 1
