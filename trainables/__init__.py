"""What runs in a worker: plain PyTorch, with `ray_adapter` as the only bridge to Ray.

The modules that every driver imports (`specs`, `ray_adapter`, `node_check` and `inference.jobs`) do not
import torch when loaded, which saves a small head node half a gigabyte.
"""

import os

# onnxruntime reads this when it is imported. Left alone, it sends telemetry to its makers.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
