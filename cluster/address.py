"""Whether there is a cluster to join. Asking does not import Ray."""

import os
import sys


def has_cluster() -> bool:
    ray = sys.modules.get("ray")
    return bool(ray and ray.is_initialized()) or os.environ.get("RAY_ADDRESS", "") not in ("", "local")
