"""What runs in a worker: plain PyTorch, with `ray_adapter` as the only bridge to Ray.

The driver imports `specs`, `shards`, `files`, `sampling`, `prefetch` and `ray_adapter`. Those do not
import torch when loaded, which saves a small head node half a gigabyte.
"""
