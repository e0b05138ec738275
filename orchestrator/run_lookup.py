"""Which run a command means: a new one, or one to continue."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Protocol

from coteach.core.files import FormatError
from coteach.core.places import place_of
from coteach.core.storage import Location
from coteach.data.prepared import PreparedData
from coteach.networks.choosing import Network
from coteach.runs.folder import STATE_FILE, RunState, first_fitting
from orchestrator.config import format_1, format_2, locations
from orchestrator.config.loading import EARLIER_DEFAULTS, changed, flatten, preset_defaults
from orchestrator.config.schema import Config

Identify = Callable[[Config], dict[str, Any]]


class Identified(Protocol):
    """What Pre-Cleaning reads, as far as it bears on which run is meant."""

    @property
    def identity(self) -> str: ...

    def try_out(self) -> None: ...


def find_run(
    config: Config,
    data: PreparedData,
    network: Network,
    external: Identified | None,
    review: str | None = None,
) -> tuple[Config, Location, dict[str, Any]]:
    """The run's config, folder and identity."""
    identify = _identifier(data.folder.name, network, external.identity if external else None, review)
    config, folder = _as_it_began(config, identify)
    if external and not (folder / STATE_FILE).exists():
        external.try_out()  # Once the run has begun, its folder would refuse another model.
    return config, folder, identify(config)


def has_a_run_of_reading_rules_1(config: Config) -> bool:
    """Whether the command could mean one, judged without reading the data."""
    return any(_runs_of_reading_rules_1(config))


def began_under_reading_rules_1(config: Config, entry: str, network: Network, review: str | None) -> bool:
    """Whether the command means such a run. `entry` and `network` are what those rules give."""
    for state in _runs_of_reading_rules_1(config):
        # What Pre-Cleaning reads is known only once the data is prepared. `find_run` then compares it.
        predictions = state.identity.get("pre_cleaning.source") if config.pre_cleaning.source else None
        identify = _identifier(entry, network, predictions, review)
        if state.identity == identify(_as_it_began(config, identify)[0]):
            return True
    return False


def _runs_of_reading_rules_1(config: Config) -> Iterator[RunState]:
    """Those of the command's backbone."""
    for _, state in runs_of_its_name(config):
        if state.reading_rules == 1 and state.identity.get("backbone.name") == config.backbone.name:
            yield state


def runs_of_its_name(config: Config) -> Iterator[tuple[Location, RunState]]:
    """In the command's `--out`, or else in the default folders of its name."""
    folders = [default := locations.out_folder(config, {})]
    if not config.out:
        runs, start = place_of(str(default.parent)), f"{locations.model_name(config)}-"
        folders = [
            default.parent / name
            for name in (runs.children() if runs.exists() else ())
            if name.startswith(start)
        ]
    for folder in folders:
        with suppress(FileNotFoundError, NotADirectoryError, FormatError):  # `find_run` reports its own.
            yield folder, RunState.read(folder / STATE_FILE)


def _identifier(entry: str, network: Network, predictions: str | None, review: str | None) -> Identify:
    """`entry` is the name of the prepared data, and `predictions` identifies what Pre-Cleaning reads."""
    fingerprint, _, unlabelled = entry.partition("-")

    def identify(config: Config) -> dict[str, Any]:
        identity = locations.run_identity(
            config, fingerprint, network.fingerprint, network.code, unlabelled, predictions
        )
        return identity | ({"data.corrections": review} if review else {})

    return identify


def _as_it_began(config: Config, identify: Identify) -> tuple[Config, Location]:
    """A run that this same command began under the defaults of an earlier format goes on under those."""
    given, today = dict(flatten(config.model_dump())), preset_defaults(config.preset)
    folder = _folder(config, identify)
    for config_format, defaults in EARLIER_DEFAULTS.items():
        unset = {k: v for k, v in defaults(config.preset).items() if k in given and given[k] == today[k]}
        # No command of that format can have named a setting that it lacked.
        unset = {
            k: v for k, v in unset.items() if not (k in format_2.OFF and {k, "format"} & config.named_keys)
        }
        if not config.out and not (folder / STATE_FILE).exists():
            # The command may also have named the value that is today's default.
            for values in unset, {k: v for k, v in unset.items() if k in format_1.OFF}:
                as_before = changed(config, values)
                state_file = (earlier := _folder(as_before, identify)) / STATE_FILE
                if state_file.exists() and RunState.read(state_file).config_format == int(config_format):
                    return as_before, earlier
        elif (folder / STATE_FILE).exists():
            state = RunState.read(folder / STATE_FILE)
            stored = format_1.OFF | state.identity | state.effort
            as_before = changed(config, {k: v for k, v in unset.items() if stored.get(k) == v})
            if state.config_format == int(config_format) and identify(as_before) == state.identity:
                return as_before, folder
    return config, folder


def _folder(config: Config, identify: Identify) -> Location:
    return config.out or first_fitting(
        locations.out_folder(config, identify(config)), locations.run_effort(config)
    )
