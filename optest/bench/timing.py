"""Times several contenders fairly in one process."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

ROUNDS = 3  # contenders take turns, so a slow spell of the machine hits them all
_TURN = 0.04  # seconds that a contender runs in each round, at least
_FEWEST_CALLS = 3
_QUEUED_CALLS = 20  # between waits for a device, since a wait costs as much as a small kernel
_SLOW_CALL = 0.25  # seconds; a call this long is timed once a round
_IDLE_SAMPLE = 0.005  # seconds
_LONGEST_WAIT = 0.5  # seconds; a pool that spins for longer is never going to stop


def time_each(
    contenders: Mapping[str, Callable[[], Any]], synchronize: Callable[[], None] | None = None
) -> dict[str, float]:
    """Seconds per call: the best of each contender's median in a round."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            _wait_until_idle()
            best[name] = min(best[name], _take_turn(call, synchronize))
    return best


def _take_turn(call: Callable[[], Any], synchronize: Callable[[], None] | None) -> float:
    queued = _QUEUED_CALLS if synchronize else 1

    def timed() -> float:
        start = time.perf_counter()
        for _ in range(queued):
            call()
        if synchronize:
            synchronize()
        return (time.perf_counter() - start) / queued

    if (warm_up := timed()) > _SLOW_CALL:
        return warm_up
    times: list[float] = []
    end = time.perf_counter() + _TURN
    while len(times) < _FEWEST_CALLS or time.perf_counter() < end:
        times.append(timed())
    return statistics.median(times)


def _wait_until_idle() -> None:
    """Thread pools spin after a call, and would take cores from the next contender."""
    for _ in range(round(_LONGEST_WAIT / _IDLE_SAMPLE)):
        start = time.process_time()
        time.sleep(_IDLE_SAMPLE)
        if time.process_time() - start < _IDLE_SAMPLE / 10:
            return
