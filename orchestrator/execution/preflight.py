"""Before any long work: does MLflow answer, and can every node of a cluster do a trial's work?"""

from coteach.serving.mlflow_store import client_settings, connect
from orchestrator.config import locations
from orchestrator.config.schema import Config
from orchestrator.execution.node_checks import check_cluster, require_ready_nodes
from orchestrator.execution.run import Run


def check_before_decoding(config: Config) -> None:
    """What needs no prepared data, which can take an hour to make."""
    uri = locations.tracking_uri(config)
    if not uri.startswith(locations.SQLITE):
        with client_settings(uri):
            connect(uri, locations.model_name(config), config.experiment)
    check_cluster(config)


def check_nodes(run: Run) -> None:
    """Ask every node of a cluster that the run has joined. A private one has only this machine."""
    if run.is_joined:
        require_ready_nodes(run)
