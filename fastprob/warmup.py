"""`python -m fastprob.warmup` compiles every kernel for this processor, so that no later program waits for one."""

import importlib
import multiprocessing
import pkgutil
import time
from concurrent.futures import ProcessPoolExecutor

import fastprob_kernels
from fastprob_kernels.compiler import VERSIONS

from .parallel import get_num_threads

# In every process, and in one order, so that a number names the same version in each.
for _module in pkgutil.iter_modules(fastprob_kernels.__path__):
    importlib.import_module(f"fastprob_kernels.{_module.name}")


def _compile(number: int) -> None:
    VERSIONS[number]()


if __name__ == "__main__":
    _start = time.perf_counter()
    # Numba compiles on one thread. Neighbours share routines, which a process compiles only once.
    with ProcessPoolExecutor(min(get_num_threads(), 8), multiprocessing.get_context("spawn")) as _pool:
        list(_pool.map(_compile, range(len(VERSIONS)), chunksize=3))
    print(f"{len(VERSIONS)} kernels are ready, after {time.perf_counter() - _start:.0f} s.")
