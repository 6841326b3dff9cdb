"""A fork-safe thread pool for kernels that release the GIL. Costs are rough nanoseconds on one core."""

import functools
import inspect
import operator
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .blas import one_blas_thread

Item = TypeVar("Item")
Result = TypeVar("Result")

WORTH_SHARING = 3e5  # below this, waking a thread costs more than it saves
_SHORTEST_TASK, _LONGEST_TASK = 1e5, 5e7  # Ctrl-C waits for the tasks under way
_LENGTHY = 1e7  # but not if items cost this much: one cannot be cut, and a solve may far outlast its estimate
_CALLS_BLAS, _WORTH_BLAS_THREADS = 2e5, 4e8  # the costs of one solve
_chosen_threads: int | None = None
_alone = ContextVar("alone", default=False)


@functools.cache
def _default_threads() -> int:
    import joblib

    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    available: int = joblib.cpu_count()  # heeds affinity and a container's quota
    return min(int(asked), available) if asked.isdecimal() and int(asked) else available


def get_num_threads() -> int:
    """The number of threads that a large call uses."""
    return 1 if _alone.get() else _chosen_threads or _default_threads()


@contextmanager
def one_thread() -> Iterator[None]:
    """For the calling thread alone, when it is one of another pool's."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def set_num_threads(threads: int | None) -> None:
    """Use this many threads. None restores the default: the available cores, capped by `OMP_NUM_THREADS`.

    Results are the same, bit for bit, at any count.
    """
    global _chosen_threads
    if threads is not None and operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}.")
    _chosen_threads = threads


@functools.lru_cache(maxsize=1)
def _pool(helpers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(helpers, thread_name_prefix="fastprob")


if hasattr(os, "register_at_fork"):  # a child inherits the pool, but not its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def _work_together(work: Callable[[], None], threads: int, stop: Callable[[], None]) -> list[Future[None]]:
    """The calling thread works too, and notices Ctrl-C between tasks."""
    futures = []
    try:
        for _ in range(threads - 1):
            futures.append(_pool(get_num_threads() - 1).submit(work))
        work()
    finally:
        stop()
        started = [future for future in futures if not future.cancel()]
        wait(started)
    return started


def _work_aside(work: Callable[[], None], threads: int, stop: Callable[[], None]) -> list[Future[None]]:
    """The calling thread only waits, so Ctrl-C returns at once. The tasks under way then run to their end, unheeded."""

    def run(future: Future[None], callers: Any) -> None:
        """Kernels are given bare addresses. The `callers`' frames keep those arrays alive, even once they unwind."""
        try:
            work()
            future.set_result(None)
        except BaseException as error:
            stop()
            future.set_exception(error)

    futures = [Future[None]() for _ in range(threads)]
    try:
        for future in futures:
            threading.Thread(target=run, args=(future, inspect.currentframe()), name="fastprob", daemon=True).start()
        while wait(futures, 0.05).not_done:  # on Windows, no signal breaks into a wait
            pass
    finally:
        stop()
    return futures


def run_each(task: Callable[[Item], Result], items: Iterable[Item], lengthy: bool = False) -> list[Result]:
    """task(item) for each item, in order. `lengthy` tasks may outlive an interrupt, so must write only to scratch."""
    waiting = deque(enumerate(items))
    results: list[Any] = [None] * len(waiting)

    def work() -> None:
        while True:
            try:
                number, item = waiting.popleft()
            except IndexError:
                return
            results[number] = task(item)

    threads = min(get_num_threads(), len(waiting)) if len(waiting) > 1 else 1
    for future in (_work_aside if lengthy else _work_together)(work, threads, waiting.clear):
        future.result()
    return results


def run_one(cost: float, kernel: Callable[..., Result], *arguments: Any) -> Result:
    """A call that cannot be shared, and may be lengthy."""
    return kernel(*arguments) if cost < _LENGTHY else run_each(lambda _: kernel(*arguments), [None], True)[0]


def _cuts(total: float) -> list[float]:
    """Tasks shrink towards the end, so that the threads finish together."""
    cuts, threads = [0.0], get_num_threads()
    while cuts[-1] < total:
        cuts.append(cuts[-1] + min(max((total - cuts[-1]) / (2 * threads), _SHORTEST_TASK), _LONGEST_TASK))
    return cuts[1:-1]


def share(
    kernel: Callable[..., int],
    sliced: Sequence[NDArray[Any]],
    whole: Sequence[Any],
    cost: float | NDArray[Any],
    unit: int = 1,
    calls_blas: bool | None = None,
) -> int:
    """Add up kernel(*slices, *whole) over slices of the items. `cost` is each item's, or their running total.

    Slices begin at multiples of `unit`. Unless told, it takes a costly item for a solve, which calls BLAS.
    """
    count, even = len(sliced[0]), isinstance(cost, float)
    total = float(cost * count if isinstance(cost, float) else cost[-1])
    if calls_blas is None:
        # BLAS's threads spin on long after a solve, in the way of ours. Only a very large one is worth that.
        calls_blas = even and total >= _CALLS_BLAS * count > 0 and (count > 1 or total < _WORTH_BLAS_THREADS)
    if calls_blas:
        with one_blas_thread():
            return share(kernel, sliced, whole, cost, unit, False)
    if total < WORTH_SHARING or (count == 1 and total < _LENGTHY):
        return kernel(*sliced, *whole)
    cuts = np.array(_cuts(total))
    bounds = (cuts / cost).astype(int) if isinstance(cost, float) else np.searchsorted(cost, cuts.astype(cost.dtype))
    tasks = [slice(*ends) for ends in pairwise(sorted({0, *(bounds // unit * unit).tolist(), count}))]
    lengthy = total >= _LENGTHY * count
    return sum(run_each(lambda part: kernel(*(array[part] for array in sliced), *whole), tasks, lengthy))
