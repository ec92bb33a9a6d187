"""How Numba compiles and caches our loops. No fast-math: every operation rounds as written."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

# NumPy's error model leaves out the zero-division check, which would stop vectorisation.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
inlined: Any = register_jitable(forceinline=True, **_OPTIONS)
called: Any = register_jitable(**_OPTIONS)
# Numba compiles all that a function calls once more with it, unless Numba itself inlines it.
inlined_by_numba: Any = numba.njit(inline="always")
intrinsic: Any = numba.extending.intrinsic


@functools.cache
def _sources() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]


def loop(function: Callable[..., Any]) -> Any:
    """A function that Python calls. It is compiled at its first call, and kept on disk."""
    # Numba's cache watches only the function's own file, and is filed under this name.
    function.__qualname__ += f"_{_sources()}"
    compiled = numba.njit(function, error_model="numpy", nogil=True)
    with contextlib.suppress(RuntimeError):  # no folder is writable, so every process compiles
        compiled.enable_caching()
    return compiled


def loop_for(*arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """A `loop` that is compiled at once, so that one version serves every layout of array."""

    def compile_(function: Callable[..., Any]) -> Any:
        compiled = loop(function)
        compiled.compile(arguments)
        compiled.disable_compile()
        return compiled

    return compile_
