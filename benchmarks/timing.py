"""The timer of the codec benchmarks."""

import time
from collections.abc import Callable, Sequence

_PASS_COUNT = 5


def measure_microseconds(function: Callable, calls: Sequence[tuple]) -> float:
    """Return the mean CPU time of `function` over `calls`, in the best of five passes."""
    pass_times = []
    for _ in range(_PASS_COUNT):
        start = time.thread_time()
        for arguments in calls:
            function(*arguments)
        pass_times.append(time.thread_time() - start)
    return 1e6 * min(pass_times) / len(calls)
