"""What runs in a worker: plain PyTorch, with `ray_adapter` as the only bridge to Ray.

The modules that every driver imports (`specs`, `ray_adapter`, `node_check` and `inference.jobs`) do not
import torch when loaded, which saves a small head node half a gigabyte.
"""
