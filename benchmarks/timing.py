"""Times alternatives in interleaved rounds."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def measure_interleaved(
    steps: Mapping[str, Callable[[Any], object]], inputs: Sequence[Any], rounds: int = 7
) -> dict[str, float]:
    """Each step's processor time for one input, in ms: the median of rounds taken in turn."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            start_time = time.thread_time()
            for item in inputs:
                step(item)
            times[name].append((time.thread_time() - start_time) / len(inputs) * 1000)
    return {name: statistics.median(values) for name, values in times.items()}
