"""Spreading independent tasks over the machine's cores."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from csilink.errors import CsilinkError

_MIN_PARALLEL_SECONDS = 0.3  # of remaining work, below which forking does not pay
_QUEUED_TASKS_PER_WORKER = 8
_worker_functions: list[Callable[[Any], Any]] = []  # in a worker, the one that it runs


def map_tasks[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], worker_count: int | None = None
) -> Iterator[Result]:
    """Yield `function(task)` for each task, in order.

    The first task runs in this process, which loads compiled code and times the work. If enough
    remains, forked workers do the rest. They inherit `function`, so only tasks and results are
    pickled. `worker_count` is by default the number of cores.
    """
    if not tasks:
        return
    start = time.monotonic()
    first_result = function(tasks[0])
    remaining = tasks[1:]
    remaining_seconds = (time.monotonic() - start) * len(remaining)
    yield first_result
    worker_count = min(worker_count or os.process_cpu_count() or 1, len(remaining))
    if worker_count > 1 and remaining_seconds > _MIN_PARALLEL_SECONDS and _can_fork():
        yield from _map_in_workers(function, remaining, worker_count)
    else:
        yield from map(function, remaining)


def _can_fork() -> bool:
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _map_in_workers[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], worker_count: int
) -> Iterator[Result]:
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(worker_count, context, _initialize_worker, (function,))
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                pending.append(pool.submit(_run_task, task))  # warns of BLAS's idle threads
            if len(pending) > _QUEUED_TASKS_PER_WORKER * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise CsilinkError("a worker process died; `workers=1` uses none") from None
    except BaseException:
        pool.kill_workers()
        raise
    finally:
        pool.shutdown()


def follow_parent_process() -> None:
    """Make a worker leave Ctrl-C to its parent, and exit with it even after a kill."""

    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=wait_for_parent, daemon=True).start()


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    follow_parent_process()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's thread pool does not survive a fork
    _worker_functions[:] = [function]


def _run_task(task: object) -> Any:
    return _worker_functions[0](task)
