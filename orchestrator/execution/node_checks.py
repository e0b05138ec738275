"""Asking every node of a cluster whether it can do the work."""

from collections.abc import Callable, Sequence

from cluster.address import has_cluster
from cluster.nodes import SECONDS_TO_ANSWER, node_resources, on_each_node
from cluster.session import ray_session
from coteach.auditing.workspace import Workspace
from coteach.core.errors import root_cause
from coteach.networks.backbones import is_factory
from coteach.networks.specs import LossSpec
from orchestrator.config.schema import Config
from orchestrator.execution.machines import check_gpus, refuse_cluster
from orchestrator.execution.sizer import resources_of, size_or_refuse
from trainables.node_check import Needs, find_problems, other_versions, versions


def check_cluster(config: Config) -> None:
    """What needs no prepared data."""
    if has_cluster():
        with ray_session(quiet=True):
            if config.resources.gpus_per_worker != 0:
                check_gpus(is_joined=True, warn=lambda text: None)  # The run says so when it starts.
            size_or_refuse(resources_of(config), node_resources(), 1)
            ours = versions()
            _ask_nodes(lambda: other_versions(ours))


def require_ready_nodes(work: Workspace, losses: Sequence[LossSpec] = ()) -> None:
    functions = [
        *filter(is_factory, (x.settings.name for x in work.encoders)),
        *(str(x.function) for x in losses),
    ]
    modules = sorted({name.partition(":")[0] for name in functions})
    needs = Needs(
        versions(),
        work.folder.path,
        work.folder.record_file,
        work.data,
        work.prepared.everything().nbytes,
        modules,
    )
    nodes = _ask_nodes(lambda: find_problems(needs))
    work.terminal.say(f"Cluster: every node ({nodes}) has the packages, the data and the storage.")


def _ask_nodes(for_problems: Callable[[], list[str]]) -> int:
    """Returns how many nodes there are, if none has a problem."""
    answers = on_each_node(for_problems, SECONDS_TO_ANSWER)
    problems = [
        (node, problem)
        for node, answer in answers.items()
        for problem in (
            [f"cannot run coteach ({root_cause(answer)})"] if isinstance(answer, Exception) else answer
        )
    ]
    if problems:
        refuse_cluster(problems)
    return len(answers)
