"""Jobs that time a little of the work ahead. Each imports torch when it is called."""

import time
from collections.abc import Callable

from coteach.core.executor import Allocation
from coteach.data.run_data import PIXELS, RunData
from coteach.networks.specs import EncoderSpec
from trainables.specs import TrialSpec

REPEATS = 2


def seconds_a_step(spec: TrialSpec, threads: float, allocation: Allocation) -> float:
    """Of this trial, with so many threads. Nothing is written."""
    from coteach.networks.devices import claim
    from trainables.engine.loop import TrainingLoop

    device = claim({**allocation, "CPU": min(threads, allocation["CPU"])}, tf32=True)
    loop = TrainingLoop(spec, device, streams=True)
    loop.fast_step.prepare()
    return _fastest(lambda: float(loop.fast_step(*loop.batches.example())))


def seconds_an_image(encoder: EncoderSpec, data: RunData, is_fast: bool, allocation: Allocation) -> float:
    """For a frozen encoder's features."""
    import torch

    from coteach.networks.devices import claim
    from coteach.networks.features import FeatureExtractor
    from coteach.networks.members import Encoder

    device, threads = claim(allocation), int(allocation["CPU"])
    extract = FeatureExtractor(Encoder(encoder, data.weights[encoder.id]), device, is_fast)
    count = 4 * threads if device.type == "cpu" else extract.chunk_size
    images_BHWC = torch.from_numpy(data.prepared(PIXELS).everything().gather(slice(count)))
    return _fastest(lambda: list(extract([images_BHWC], threads))) / len(images_BHWC)


def _fastest(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)
