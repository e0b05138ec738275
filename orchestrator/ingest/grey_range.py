"""One black and one white for all of a dataset's grey images that have more than 8 bits."""

import math
from collections.abc import Iterable

from orchestrator.ingest.decoding import DecodeError, grey_values, is_deep_grey, opening, own_white
from orchestrator.ingest.source import Sample, read_content

# Floats that are meant to end at 1 often overshoot a little.
OVERSHOOT = 1.05


def measure_grey_range(samples: Iterable[Sample]) -> tuple[float, float] | None:
    """None if every file's own range is that one anyway. A camera of 10 bits saves files of 16."""
    least, most, whites, is_whole = 0.0, 0.0, set[float](), True
    for sample in samples:
        try:
            with opening(read_content(sample.content)) as picture:
                if is_deep_grey(picture):
                    values = grey_values(picture)
                    least, most = min(least, float(values.min())), max(most, float(values.max()))
                    whites.add(own_white(picture))
                    is_whole = is_whole and picture.mode != "F"
        except DecodeError:
            continue
    if most <= least:
        return None
    if is_whole and not least:
        white = float(2 ** max(8, math.ceil(math.log2(most + 1))) - 1)
    else:
        white = next((x for x in (1.0, 255.0, 65535.0) if x / 2 < most <= x * OVERSHOOT), most)
    black = least if least < (1 - OVERSHOOT) * white else 0.0
    return None if (black, whites) == (0, {white}) else (black, white)
