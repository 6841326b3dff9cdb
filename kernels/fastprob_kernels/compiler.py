"""Every compiler option, and a disk cache that cannot serve stale code."""

import functools
import gc
import hashlib
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, TypeAlias, TypeVar, cast

import numpy as np
from numba import njit, typeof, types
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError
from numpy.typing import NDArray

from .routines import define_routine

Function = TypeVar("Function", bound=Callable[..., Any])

# A kernel's annotations are its one signature. `Given` arrays may be read-only.
Floats1: TypeAlias = Annotated[NDArray[np.float64], types.float64[::1]]
Floats2: TypeAlias = Annotated[NDArray[np.float64], types.float64[:, ::1]]
Floats3: TypeAlias = Annotated[NDArray[np.float64], types.float64[:, :, ::1]]
Ints1: TypeAlias = Annotated[NDArray[np.int64], types.int64[::1]]
Ints2: TypeAlias = Annotated[NDArray[np.int64], types.int64[:, ::1]]
Flags1: TypeAlias = Annotated[NDArray[np.bool_], types.boolean[::1]]
Indices: TypeAlias = Annotated[NDArray[np.uint32], types.uint32[::1]]
Event: TypeAlias = Annotated[NDArray[np.float64], types.Array(types.float64, 1, "A", readonly=True)]
GivenFloats2: TypeAlias = Annotated[NDArray[np.float64], types.Array(types.float64, 2, "C", readonly=True)]
GivenFloats3: TypeAlias = Annotated[NDArray[np.float64], types.Array(types.float64, 3, "C", readonly=True)]
GivenInts2: TypeAlias = Annotated[NDArray[np.int64], types.Array(types.int64, 2, "C", readonly=True)]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# No fastmath: it would erase the NaN checks and the compensated sums.
_OPTIONS = {"fastmath": False, "error_model": "numpy"}
VERSIONS: list[Callable[[], Any]] = []  # each compiles or loads one version of a kernel, and returns it


@functools.cache
def _source_hash(module: str) -> str:
    """Of a module's text, and that of all the kernel modules that it draws on."""
    text = Path(__file__).with_name(f"{module}.py").read_text("utf-8")
    others = sorted(set(re.findall(r"^from \.(\w+) import", text, re.MULTILINE)))
    return hashlib.sha256("".join([text, *map(_source_hash, others)]).encode()).hexdigest()[:16]


@functools.cache
def _announce() -> None:
    if sys.stderr and sys.stderr.isatty():
        print("fastprob is compiling for this machine, once. `python -m fastprob.warmup` does it all.", file=sys.stderr)


class _Compiling(event.Listener):  # type: ignore[misc]
    """The compiler makes millions of objects, and searching them for cycles would take a tenth of its time."""

    collecting = False

    def on_start(self, _: Any) -> None:
        _announce()
        self.collecting |= gc.isenabled()
        gc.disable()

    def on_end(self, _: Any) -> None:
        pass

    def finish(self) -> None:
        if self.collecting:
            gc.enable()


def _compile_with_cache(dispatcher: Any, signature: tuple[Any, ...]) -> None:
    try:
        dispatcher.compile(signature)
    except (NumbaError, MemoryError):
        raise
    except Exception:  # the cache is damaged or, if the code was made, its disk is full
        if not dispatcher.signatures:
            dispatcher.recompile()  # empties the cache
            dispatcher.compile(signature)


def _compile(jit: Callable[..., Any], signature: tuple[Any, ...]) -> Any:
    try:
        _compile_with_cache(dispatcher := jit(cache=True), signature)
    except (RuntimeError, OSError):  # there is nowhere to write a cache, or no room to mend it
        (dispatcher := jit()).compile(signature)
    return dispatcher


def compile_kernel(function: Any, variant: str = "", generic: Any = None, nogil: bool = True) -> Any:
    """Compile, or load from disk. A parameter annotated Any gets the type `generic`; `variant` names that version."""
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    signature = tuple(generic if hint is Any else _SCALARS.get(hint) or hint.__metadata__[0] for hint in hints)
    # Numba names cache files after the qualified name, and notices edits to the kernel's own file only.
    # Each signature gets its own name, as processes that write to one name at once can mix up its entries.
    named = FunctionType(function.__code__, function.__globals__)
    named.__qualname__ = f"{function.__name__}{variant}_{_source_hash(function.__module__.rpartition('.')[2])}"
    jit = functools.partial(njit, named, nogil=nogil, no_cfunc_wrapper=True, **_OPTIONS)
    with global_compiler_lock, event.install_listener("numba:compile", compiling := _Compiling()):
        try:
            dispatcher = _compile(jit, signature)
        finally:
            compiling.finish()
    dispatcher.disable_compile()
    return dispatcher


def version(function: Any, variant: str = "", example: Any = None, nogil: bool = True) -> Callable[[], Any]:
    """What gives the kernel, for a parameter annotated Any of the `example`'s type. The first call compiles it."""
    VERSIONS.append(functools.cache(lambda: compile_kernel(function, variant, typeof(example), nogil)))
    return VERSIONS[-1]


def kernel(function: Function) -> Function:
    """An entry point for Python: compiled or loaded at its first call, and run without the GIL."""
    compiled = version(function)
    return cast(Function, functools.wraps(function)(lambda *args: compiled()(*args)))


def variant_kernel(*values: Any) -> Callable[[Function], Function]:
    """An entry point with a version for each of these values of its parameter annotated Any.

    Numba leaves out the branches that an argument of None rules out, so a version compiles only what it uses.
    """

    def define(function: Function) -> Function:
        at = list(function.__annotations__.values()).index(Any)
        compiled = {value: version(function, re.sub(r"\W+", "_", f"_{value}"), value) for value in values}
        return cast(Function, functools.wraps(function)(lambda *args: compiled[args[at]]()(*args)))

    return define


def event_kernel(function: Function) -> Callable[[], Function]:
    """An entry point so brief that dispatch, or releasing the GIL, would show. Call the result once to get it.

    It checks no types, so its arrays must have exactly the declared dtype and number of axes. It runs no Python code,
    so no other thread can run during a call.
    """
    compiled = version(function, nogil=False)
    return functools.cache(lambda: next(iter(compiled().overloads.values())).entry_point)


def helper(function: Function) -> Function:
    """A routine for kernels to call. It cannot allocate, and so counts no references.

    In a kernel itself each view of an array costs two atomic operations, so hot loops belong in helpers.
    """
    define_routine(function, _nrt=False, forceinline=False, **_OPTIONS)
    return function


def inline(function: Function) -> Function:
    """A helper that is always inlined."""
    define_routine(function, _nrt=False, forceinline=True, **_OPTIONS)
    return function


def allocator(function: Function) -> Function:
    """A routine that makes scratch space for a kernel."""
    define_routine(function, _nrt=True, forceinline=False, **_OPTIONS)
    return function
