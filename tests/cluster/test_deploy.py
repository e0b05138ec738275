"""What can be checked of the deployment files without deploying them."""

import re
import shlex
import subprocess

import typer
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from cluster.sizing import size_trials
from orchestrator import cli
from tests.support import REPOSITORY

DEPLOY = REPOSITORY / "cluster/deploy"


def test_the_ray_job_asks_for_its_gpu_workers_before_any_exists():
    spec = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())["spec"]
    command = typer.main.get_command(cli.app).commands["run"]
    options = command.make_context("run", shlex.split(spec["entrypoint"])[3:]).params
    config = cli.training._load_config(None, options, options["assignments"])
    size = size_trials(config.resources.model_copy(update={"autoscaling": True}), [{}], trials=100)
    (workers,) = spec["rayClusterSpec"]["workerGroupSpecs"]
    assert size.at_once * size.worker["GPU"] == workers["maxReplicas"]
    assert config.command.for_photographs.stage_one.space.further["encoder"]


def test_ray_accepts_the_launcher_file():
    config = prepare_config(yaml.safe_load((DEPLOY / "ray-vms.yaml").read_text()))
    validate_config(config)
    assert config["available_node_types"]["gpu"]["resources"]["GPU"] == 1
    assert "--env NVIDIA_VISIBLE_DEVICES=all" in config["docker"]["worker_run_options"]


def test_the_image_gets_every_package_and_the_ray_that_the_job_names():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"^COPY (.*) \S+$", dockerfile, re.M) for name in line.split()}
    packages = {file.parent.name for file in REPOSITORY.glob("*/__init__.py")} - {"benchmarks"}
    assert copied == packages | {"pyproject.toml", "README.md", "LICENSE"}
    job = yaml.safe_load((DEPLOY / "rayjob.yaml").read_text())
    assert f"ray=={job['spec']['rayClusterSpec']['rayVersion']}" in dockerfile


def test_the_slurm_script_parses():
    assert subprocess.run(["bash", "-n", DEPLOY / "slurm.sh"]).returncode == 0


def test_the_launcher_gets_the_users_home_and_a_machine_image_for_every_node():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    assert "--create-home --uid 1000 ray" in dockerfile and "\nENV HOME=/home/ray\n" in dockerfile
    kinds = yaml.safe_load((DEPLOY / "ray-vms.yaml").read_text())["available_node_types"]
    assert all(kind["node_config"]["ImageId"].startswith("ami-") for kind in kinds.values())
