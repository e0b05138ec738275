"""Python runs this first in every process that has this folder in its PYTHONPATH."""

import os
import sys

if "GUARD_LOG" in os.environ:
    import guard  # noqa: F401

if "APPLE_GPU" in os.environ:
    import apple_gpu  # noqa: F401

is_ray_worker = any(word.endswith("default_worker.py") for word in sys.orig_argv[1:3])
if is_ray_worker and sys.platform == "linux" and "COLD_WORKERS" not in os.environ:
    import warm_workers

    warm_workers.stand_in()
