"""How Numba compiles and caches our loops. No fast-math: every operation rounds as written."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.extending import register_jitable

# NumPy's error model leaves out the zero-division check, which would stop vectorisation.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
inlined: Any = register_jitable(forceinline=True, **_OPTIONS)
called: Any = register_jitable(**_OPTIONS)
# Numba compiles all that a function calls once more with it, unless Numba itself inlines it.
inlined_by_numba: Any = numba.njit(inline="always")
intrinsic: Any = numba.extending.intrinsic


@functools.cache
def _build() -> str:
    """Stands for the kernels' sources, the compiler and the processor that it compiles for."""
    sources = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.rglob("*.py")))
    target = numba.__version__, cpu_target.target_context.codegen().magic_tuple()
    return hashlib.sha256(sources + repr(target).encode()).hexdigest()[:12]


class _Cache(FunctionCache):
    """Takes a damaged file for a missing one, so that the function is compiled and saved again."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file can raise anything
            try:
                self.flush()
            except OSError:  # it is not ours to replace
                self.disable()
            return None


def loop(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is compiled at its first call, and kept on disk."""
    # Numba files its cache under this name. It watches only the function's own file, and two
    # processors that start at once can each be left with the other's code.
    function.__qualname__ += f"_{_build()}"
    compiled: Any = numba.njit(function, error_model="numpy", nogil=True)
    with contextlib.suppress(RuntimeError):  # no folder is writable, so every process compiles
        compiled._cache = _Cache(function)  # as enable_caching() does
    return compiled


def loop_for(*arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """A `loop` that is compiled at once, so that one version serves every layout of array."""

    def compile_(function: Callable[..., Any]) -> Any:
        compiled = loop(function)
        compiled.compile(arguments)
        compiled.disable_compile()
        return compiled

    return compile_
