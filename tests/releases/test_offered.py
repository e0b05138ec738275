"""The first promise: a program written against a release keeps working."""

import pkgutil
import subprocess
import sys
from importlib import import_module

from orchestrator.config import load_config
from orchestrator.options import CONFIG_KEYS
from stored_data.old_paths import OLD_PATHS
from tests.releases import offered as today
from tests.support import REPOSITORY


def test_every_call_that_a_release_took_is_taken(offered):
    for name, before in offered["signatures"].items():
        now = today.parameters(name)
        if before is None:
            continue
        positional = [[p[0] for p in found if p[1].startswith("POSITIONAL")] for found in (before, now)]
        assert positional[1][: len(positional[0])] == positional[0], name
        assert {p[0] for p in before} <= {p[0] for p in now}, name
        assert {p[0] for p in now if p[2]} <= {p[0] for p in before if p[2]}, name


def test_every_command_flag_and_option_stays_and_none_becomes_required(offered):
    commands = today.flags()
    for command, before in offered["flags"].items():
        now = commands[command]
        assert before.keys() <= now.keys(), command
        assert all(before.get(flag) for flag, is_required in now.items() if is_required), command
        arguments = [[name for name in found if not name.startswith("-")] for found in (before, now)]
        assert arguments[1][: len(arguments[0])] == arguments[0], command
    assert offered["options"].items() <= CONFIG_KEYS.items()


def test_every_config_key_and_preset_stays(offered):
    assert set(offered["config_keys"]) <= set(today.config_keys())
    assert all(load_config(None, [("preset", name)]).preset == name for name in offered["presets"])


def test_every_module_stays_importable(offered):
    # The served model's code is a script for MLflow, which declares its model when it is run.
    assert all(import_module(name) for name in offered["modules"] if not name.endswith("served_model"))


def test_every_old_path_leads_to_what_is_at_the_new_one():
    for old, new in OLD_PATHS.items():
        if not old.endswith("served_model"):
            assert pkgutil.resolve_name(old) is pkgutil.resolve_name(new), old


def test_old_imports_work_as_the_first_of_a_program():
    imports = """
from trainables.backbones import BUILT_IN, inspection
from trainables.prediction import validate
from trainables import shards
from orchestrator.summary import Summary
import orchestrator.places, stored_data.shards
assert orchestrator.places.S3Place and shards is stored_data.shards
assert shards.__spec__.name == "stored_data.shards"
"""
    subprocess.run([sys.executable, "-c", imports], check=True, cwd=REPOSITORY)
