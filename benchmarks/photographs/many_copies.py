"""Grouping copies among very many pictures. They are smooth noise, so this measures time alone."""

import resource
import time

import numpy as np
from scipy import ndimage

from coteach.quality.copies import SKETCH_SIDE, group_pictures
from coteach.quality.neighbours import blocks_of


def measure_grouping(images: int) -> dict[str, float]:
    random, copies = np.random.default_rng(0), images // 100
    sketches_NHW = np.empty((images, SKETCH_SIDE, SKETCH_SIDE), np.uint8)
    for block in blocks_of(images):
        noise_BHW = random.standard_normal(sketches_NHW[block].shape, np.float32)
        sketches_NHW[block] = (128 + 250 * ndimage.gaussian_filter(noise_BHW, (0, 2, 2))).clip(2, 253)
    sketches_NHW[-copies:] = sketches_NHW[:copies, :, ::-1] + random.integers(
        -2, 3, sketches_NHW[:copies].shape
    )
    started = time.perf_counter()
    clusters_N = group_pictures(
        sketches_NHW, np.arange(images), lambda rows: sketches_NHW[rows, :, :, None].repeat(3, 3)
    )
    return {
        "seconds": time.perf_counter() - started,
        "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "share_found": (clusters_N[-copies:] == np.arange(copies)).mean(),
        "false_copies": (clusters_N[:-copies] != np.arange(images - copies)).sum(),
    }
