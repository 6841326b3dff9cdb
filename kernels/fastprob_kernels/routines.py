"""Routines that kernels call, compiled only as far as LLVM's input.

Left to itself, Numba would optimise each routine and make machine code of it, then do both again inside every caller,
and once more for each literal argument. Here that happens once, in the kernel.
"""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


class _Unoptimised(JITCodeLibrary):  # type: ignore[misc]
    """Should Numba rename these methods, compiling would only take longer."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def define_routine(function: Callable[..., Any], **options: Any) -> None:
    """Let compiled code call the function. `options` are those of `numba.njit`."""

    @functools.cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags, context = compiler.Flags(), cpu_target.target_context
        cpu_target.options.parse_as_flags(flags, {"nopython": True, **options})
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        library = _Unoptimised(context.codegen(), function.__name__)
        return compiler.compile_extra(cpu_target.typing_context, context, function, arguments, None, flags, {}, library)

    class Typing(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, given: Any, keywords: Any) -> Any:
            return compiled(tuple(map(types.unliteral, given))).signature

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        routine = compiled(signature.args)
        context.add_linking_libs([routine.library])
        return context.call_internal(builder, routine.fndesc, signature, values)

    infer_global(function, types.Function(Typing))
    lower_builtin(function, types.VarArg(types.Any))(lower)
