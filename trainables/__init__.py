"""What runs in a worker: plain PyTorch, with `ray_adapter` as the only bridge to Ray.

The modules that the driver imports, such as `specs`, `shards`, `calibration`, `noise` and `ray_adapter`,
do not import torch when loaded, which saves a small head node half a gigabyte.
"""

import os

# onnxruntime reads this when it is imported. Left alone, it sends telemetry to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
