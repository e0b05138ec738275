"""Before any training on a cluster: can every node do a trial's work?"""

from collections import defaultdict

from cluster.nodes import on_each_node
from orchestrator.errors import InputError, root_cause
from orchestrator.run import Run
from trainables.backbones import is_factory
from trainables.node_check import Needs, find_problems, versions

SECONDS_TO_ANSWER = 120
MOST_NODES_NAMED = 3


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
    answers = on_each_node(lambda: find_problems(needs), SECONDS_TO_ANSWER)
    nodes_with: dict[str, list[str]] = defaultdict(list)
    for node, answer in answers.items():
        problems = [f"cannot run coteach ({root_cause(answer)})"] if isinstance(answer, Exception) else answer
        for problem in problems:
            nodes_with[problem].append(node)
    if nodes_with:
        lines = [f"{_some(nodes)} {problem}." for problem, nodes in nodes_with.items()]
        raise InputError("\n  ".join(["The cluster is not ready, and nothing was trained.", *lines]))
    run.terminal.say(f"Cluster: every node ({len(answers)}) has the packages, the data and the storage.")


def _some(nodes: list[str]) -> str:
    others = f" and {len(nodes) - MOST_NODES_NAMED} more" if len(nodes) > MOST_NODES_NAMED else ""
    return f"{'Node' if len(nodes) == 1 else 'Each of'} {', '.join(nodes[:MOST_NODES_NAMED])}{others}"
