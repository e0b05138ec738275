"""A worker's use of its machine. MLflow's own monitor would only see the driver."""

import math
import time
from contextlib import suppress

import psutil
import torch

SECONDS_BETWEEN_READINGS, MEGABYTE = 10, 1e6


class SystemMonitor:
    def __init__(self, device: torch.device) -> None:
        self._device, self._process, self._read_at = device, psutil.Process(), -math.inf
        self._process.cpu_percent()

    def reading(self) -> dict[str, float]:
        """Empty if the last one was only just taken. The CPU's load is since then, with 100 for each core."""
        if time.monotonic() - self._read_at < SECONDS_BETWEEN_READINGS:
            return {}
        self._read_at = time.monotonic()
        values = {
            "cpu_utilization_percentage": self._process.cpu_percent(),
            "worker_memory_usage_megabytes": self._process.memory_info().rss / MEGABYTE,
            "system_memory_usage_percentage": psutil.virtual_memory().percent,
        }
        if self._device.type == "cuda":
            values["gpu_0_memory_usage_megabytes"] = torch.cuda.max_memory_reserved(self._device) / MEGABYTE
            with suppress(
                Exception
            ):  # It takes NVIDIA's management library, which a partitioned GPU refuses.
                values["gpu_0_utilization_percentage"] = torch.cuda.utilization(self._device)
        return {name: round(value, 1) for name, value in values.items()}
