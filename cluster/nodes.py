"""Asking the cluster's nodes, and freeing what a lost trial has left on them."""

import secrets
from collections.abc import Callable
from typing import Any, TypeVar

import ray
from ray.util.placement_group import PlacementGroup
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

Result = TypeVar("Result")


def node_resources() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def on_each_node(function: Callable[[], Result], seconds: float) -> dict[str, Result | Exception]:
    """The result or the error on each node, by the node's name. It waits for no free CPU."""
    task: Any = ray.remote(num_cpus=0, max_retries=0)(function)
    calls = {
        node["NodeID"]: (
            f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})",
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], False)).remote(),
        )
        for node in ray.nodes()
        if node["Alive"]
    }
    _, late = ray.wait([call for _, call in calls.values()], num_returns=len(calls), timeout=seconds)
    answers: dict[str, Result | Exception] = {}
    for node in ray.nodes():
        if node["Alive"] and node["NodeID"] in calls:  # One that has left in the meantime is no fault.
            name, call = calls[node["NodeID"]]
            try:
                answers[name] = TimeoutError(f"no answer in {seconds:g} s") if call in late else ray.get(call)
            except ray.exceptions.RayError as error:
                answers[name] = error
    return answers


def new_mark() -> dict[str, float]:
    """A few megabytes of memory, in an amount by which `free_marked` knows a trial's placement group.

    Ray Train gives its groups no name, and one stays reserved when the process that made it is killed.
    """
    return {"memory": (1 << 20) + secrets.randbelow(1 << 25)}


def free_marked(mark: dict[str, float]) -> None:
    for id, group in ray.util.placement_group_table().items():
        if group["state"] != "REMOVED" and mark.items() <= group["bundles"].get(0, {}).items():
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(id)))
