"""Before any long work: does MLflow answer, and can every node of a cluster do a trial's work?"""

from collections import defaultdict
from collections.abc import Callable

from cluster.address import has_cluster
from cluster.nodes import node_resources, on_each_node
from cluster.session import ray_session
from orchestrator.config import Config, locations
from orchestrator.errors import InputError, root_cause
from orchestrator.run import Run, resources_of, size_or_refuse
from orchestrator.tracking.connection import client_settings, connect
from trainables.backbones import is_factory
from trainables.node_check import Needs, find_problems, other_versions, versions

SECONDS_TO_ANSWER = 120
MOST_NODES_NAMED = 3


def check_before_decoding(config: Config) -> None:
    """What needs no prepared data, which can take an hour to make."""
    uri = locations.tracking_uri(config)
    if not uri.startswith(locations.SQLITE):
        with client_settings(uri):
            connect(uri, locations.model_name(config))
    if has_cluster():
        with ray_session(quiet=True):
            size_or_refuse(resources_of(config), node_resources(), 1)
            ours = versions()
            _ask_nodes(lambda: other_versions(ours))


def check_nodes(run: Run) -> None:
    backbone = run.network.name
    needs = Needs(
        versions=versions(),
        out=run.folder.path,
        witness=run.folder.state_file,
        data=run.images,
        data_bytes=sum(file.stat().st_size for file in run.data.folder.glob("*/*")),
        cache=run.config.data.cache,
        weights=run.weights,
        module=backbone.partition(":")[0] if is_factory(backbone) else None,
    )
    nodes = _ask_nodes(lambda: find_problems(needs))
    run.terminal.say(f"Cluster: every node ({nodes}) has the packages, the data and the storage.")


def _ask_nodes(for_problems: Callable[[], list[str]]) -> int:
    """Returns how many nodes there are, if none has a problem."""
    answers = on_each_node(for_problems, SECONDS_TO_ANSWER)
    nodes_with: dict[str, list[str]] = defaultdict(list)
    for node, answer in answers.items():
        problems = [f"cannot run coteach ({root_cause(answer)})"] if isinstance(answer, Exception) else answer
        for problem in problems:
            nodes_with[problem].append(node)
    if nodes_with:
        lines = [f"{_some(nodes)} {problem}." for problem, nodes in nodes_with.items()]
        raise InputError("\n  ".join(["The cluster is not ready, and nothing was trained.", *lines]))
    return len(answers)


def _some(nodes: list[str]) -> str:
    others = f" and {len(nodes) - MOST_NODES_NAMED} more" if len(nodes) > MOST_NODES_NAMED else ""
    return f"{'Node' if len(nodes) == 1 else 'Each of'} {', '.join(nodes[:MOST_NODES_NAMED])}{others}"
