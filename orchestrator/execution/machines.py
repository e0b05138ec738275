"""Refusing machines that cannot run coteach, and saying which GPUs go unused. Ray is imported on demand."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NoReturn

from coteach.core.errors import InputError

MAX_NODES_NAMED = 3


def check_gpus(is_joined: bool, warn: Callable[[str], None]) -> None:
    """With Ray connected. Unusable GPUs give way to CPUs, but on a joined cluster only if all are Apple's."""
    from cluster.gpus import APPLE
    from cluster.nodes import node_resources, unusable_gpus

    if not (faults := unusable_gpus()):
        return
    only_apple = set(faults.values()) == {APPLE} and not any("GPU" in node for node in node_resources())
    if is_joined and not only_apple:
        refuse_cluster(
            ((node, f"has a GPU that cannot train: {fault}") for node, fault in faults.items()),
            "Mend that, start those nodes with --num-gpus=0, or --set resources.gpus_per_worker=0.",
        )
    warn(f"This run trains on the CPU. It cannot use the GPU: {min(faults.values())}.")


def refuse_cluster(problems: Iterable[tuple[str, str]], *advice: str) -> NoReturn:
    """Each problem is a node's name, and words that follow it."""
    nodes_with: dict[str, list[str]] = defaultdict(list)
    for node, problem in problems:
        nodes_with[problem].append(node)
    lines = [f"{_some(nodes)} {problem}." for problem, nodes in nodes_with.items()]
    raise InputError("\n  ".join(["The cluster is not ready, and nothing was trained.", *lines, *advice]))


def _some(nodes: list[str]) -> str:
    others = f" and {len(nodes) - MAX_NODES_NAMED} more" if len(nodes) > MAX_NODES_NAMED else ""
    return f"{'Node' if len(nodes) == 1 else 'Each of'} {', '.join(nodes[:MAX_NODES_NAMED])}{others}"
