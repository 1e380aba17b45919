"""One thread count for every library in the process."""

import os
import sys

import threadpoolctl

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def thread_count(processes: int = 1) -> int:
    """Each process's share of the cores, or less where the environment asks for less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    settings = [os.environ.get(name, "") for name in (*_VARIABLES, "NUMBA_NUM_THREADS")]
    return max(1, min([(cores or 1) // processes, *(int(n) for n in settings if n.isdigit())]))


def limit_threads(count: int) -> None:
    os.environ.update(dict.fromkeys(_VARIABLES, str(count)))  # for what is not loaded yet
    if numba := sys.modules.get("numba"):
        numba.set_num_threads(count)
    else:
        os.environ["NUMBA_NUM_THREADS"] = str(count)
    threadpoolctl.threadpool_limits(count)
