"""Asking the cluster's nodes, and freeing what a lost trial has left on them."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.gpus import why_gpus_fail

Result = TypeVar("Result")


SECONDS_TO_ANSWER = 120
HEAD = "node:__internal_head__"

_gpu_faults: dict[str, str | None] = {}
"""By node id, for each node whose GPUs have been tried: why PyTorch cannot use them."""


def node_resources() -> list[dict[str, float]]:
    """The resources of each live node, without the GPUs that `unusable_gpus` has found."""
    return [
        {
            name: amount
            for name, amount in node["Resources"].items()
            if not (_gpu_faults.get(node["NodeID"]) and name.partition(":")[0] in ("GPU", "accelerator_type"))
        }
        for node in _live_nodes()
    ]


def unusable_gpus() -> dict[str, str]:
    """The cause, by the name of each node whose GPUs cannot train. A node is tried only once."""
    nodes = [node for node in _live_nodes() if node["Resources"].get("GPU")]
    untried = [node for node in nodes if node["NodeID"] not in _gpu_faults]
    answers = on_each_node(why_gpus_fail, SECONDS_TO_ANSWER, untried)
    for node in untried:
        # The preflight reports a silent node.
        if not isinstance(answer := answers.get(_name(node)), Exception):
            _gpu_faults[node["NodeID"]] = answer
    return {_name(node): fault for node in nodes if (fault := _gpu_faults.get(node["NodeID"]))}


def try_own_gpus() -> None:
    """`unusable_gpus` for a private cluster, whose one node is this machine, without starting a worker."""
    for node in _live_nodes():
        if node["Resources"].get("GPU"):
            _gpu_faults[node["NodeID"]] = why_gpus_fail()


def _live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _name(node: dict[str, Any]) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"


def on_each_node(
    function: Callable[[], Result], seconds: float, nodes: Sequence[dict[str, Any]] | None = None
) -> dict[str, Result | Exception]:
    """The result or the error on each node, or on these, by the node's name. It waits for no free CPU."""
    task: Any = ray.remote(num_cpus=0, max_retries=0)(function)
    calls = {
        node["NodeID"]: (
            _name(node),
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(),
        )
        for node in (_live_nodes() if nodes is None else nodes)
    }
    if not calls:
        return {}
    _, late = ray.wait([call for _, call in calls.values()], num_returns=len(calls), timeout=seconds)
    answers: dict[str, Result | Exception] = {}
    for node in _live_nodes():
        if node["NodeID"] in calls:  # One that has left in the meantime is no fault.
            name, call = calls[node["NodeID"]]
            try:
                answers[name] = TimeoutError(f"no answer in {seconds:g} s") if call in late else ray.get(call)
            except ray.exceptions.RayError as error:
                answers[name] = error
    return answers


def on_the_head(memory: float) -> dict[str, float]:
    """Resources that keep an actor off nodes that may be preempted.

    None unless the head has twice this memory.
    """
    has_room = any(HEAD in node and node.get("memory", 0) >= 2 * memory for node in node_resources())
    return {HEAD: 0.001} if has_room else {}


def new_mark() -> dict[str, float]:
    """A few megabytes of memory, in an amount by which `free_marked` knows a trial's placement group.

    Ray Train gives its groups no name, and one stays reserved when the process that made it is killed.
    """
    return {"memory": (1 << 20) + secrets.randbelow(1 << 25)}


def free_marked(mark: dict[str, float]) -> None:
    for id, group in ray.util.placement_group_table().items():
        if group["state"] != "REMOVED" and mark.items() <= group["bundles"].get(0, {}).items():
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(id)))
