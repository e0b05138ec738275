"""One black and one white for all of a dataset's grey images that have more than 8 bits."""

import math
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from coteach.data.decoding import DecodeError, grey_values, is_deep_grey, opening, own_white
from coteach.data.source import Sample, read_content

# Floats that are meant to end at 1 often overshoot a little.
OVERSHOOT = 1.05
MARKER_DISTANCE = 2
MOST_CLIPPED, LEAST_BRIGHTEST = 0.05, 0.1


def measure_grey_range(samples: Iterable[Sample]) -> tuple[float, float] | None:
    """None if every file's own range is that one anyway. A camera of 10 bits saves files of 16."""
    ends, whites, is_whole = set[float](), set[float](), True
    for sample in samples:
        try:
            with opening(read_content(sample.content)) as picture:
                if is_deep_grey(picture):
                    values = grey_values(picture)
                    ends |= {
                        *_extremes(values),
                        *_extremes(values[(values > values.min()) & (values < values.max())]),
                    }
                    whites.add(own_white(picture))
                    is_whole = is_whole and picture.mode != "F"
        except DecodeError:
            continue
    least, most = _without_markers(sorted(ends)) if ends else (0, 0)
    least = min(least, 0)
    if most <= least or (not least and len(whites) == 1 and is_whole and most > max(whites) / 4):
        return None
    if is_whole and not least:
        white = float(2 ** max(8, math.ceil(math.log2(most + 1))) - 1)
    else:
        white = next((x for x in (1.0, 255.0, 65535.0) if x / 2 < most <= x * OVERSHOOT), most)
    black = least if least < (1 - OVERSHOOT) * white else 0.0
    return None if (black, whites) == (0, {white}) else (black, white)


def misfit(samples: Iterable[Sample], levels: tuple[float, float] | None) -> str | None:
    """In words, how these images' deep grey fails to fit a range that was measured on others."""
    clipped, brightest = [], 0.0
    for sample in samples:
        with suppress(DecodeError), opening(read_content(sample.content)) as picture:
            if is_deep_grey(picture):
                black, white = levels or (0, own_white(picture))
                shares = (grey_values(picture).astype(np.float64) - black) / (white - black)
                clipped.append(np.mean((shares > OVERSHOOT) | (shares < 1 - OVERSHOOT)))
                brightest = max(brightest, float(shares.max()))
    if clipped and np.mean(clipped) > MOST_CLIPPED:
        return f"{np.mean(clipped):.0%} of its pixels lie outside that, and become plain white or black"
    return (
        f"its brightest pixel is at {brightest:.0%} of that"
        if clipped and brightest < LEAST_BRIGHTEST
        else None
    )


def _extremes(values: np.ndarray) -> tuple[float, ...]:
    return (float(values.min()), float(values.max())) if values.size else ()


def _without_markers(levels: list[float]) -> tuple[float, float]:
    """The lowest and the highest, but for one far from all others: a dead pixel, or -9999 for no data."""
    if len(levels) < 4:
        return levels[0], levels[-1]
    low, high = levels[1], levels[-2]
    reach = MARKER_DISTANCE * max(high - low, abs(high))
    return low if low - levels[0] > reach else levels[0], high if levels[-1] - high > reach else levels[-1]
