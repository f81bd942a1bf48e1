"""Timing rivals in turns, in one process, so that the machine's drift falls on all of them."""

import statistics
import time


def race(runners, rounds, burst=3):
    """The median milliseconds of each."""
    times = [[] for _ in runners]
    for _ in range(rounds):
        for run, seconds in zip(runners, times, strict=True):
            time.sleep(0.1)  # the others' threads stop spinning
            run()
            for _ in range(burst):
                start = time.perf_counter()
                run()
                seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds) * 1e3 for seconds in times]
