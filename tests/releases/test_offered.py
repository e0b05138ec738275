"""The first promise: a program that follows a release's manual keeps working."""

from coteach.api.options import CONFIG_KEYS
from orchestrator.config.loading import load_config
from tests.releases import offered as today


def test_every_call_that_a_release_took_is_taken(offered):
    for name in offered["signatures"].keys() & today.NAMES:
        before, now = offered["signatures"][name], today.parameters(name)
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
