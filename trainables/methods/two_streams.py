"""Running Co-teaching's two networks at once inside a CUDA graph."""

from collections.abc import Callable
from typing import TypeVar

import torch

Result = TypeVar("Result")


def side_by_side(first: Callable[[], Result], second: Callable[[], Result]) -> tuple[Result, Result]:
    """Both results. In a graph they, and their backward passes, run on two streams at once."""
    if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
        return first(), second()
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    try:
        of_first = first()
        with torch.cuda.stream(side):
            return of_first, second()
    finally:
        main.wait_stream(side)  # A capture that ends with a stream not joined may never free its memory.
