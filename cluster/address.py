"""Whether there is a cluster to join. Asking does not import Ray."""

import os
import sys

from coteach.core.errors import RunError


class RayStartError(RunError):
    """Ray did not start, or the cluster did not answer."""


def has_cluster() -> bool:
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized()) or os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def may_autoscale() -> bool:
    """KubeRay and Ray's VM launcher set this variable on their nodes, and a job inherits it."""
    return has_cluster() and "RAY_CLOUD_INSTANCE_ID" in os.environ
