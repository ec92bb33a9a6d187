"""Compiles our CUDA sources, once for each device."""

from pathlib import Path
from typing import Any

from chainer_acvae.core.compat import cuda

# CuPy's own kernel classes add --ftz=true, whatever they are asked.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
FUNCTIONS, LAYERS = (
    Path(__file__).with_name(name).read_text() for name in ("functions.cuh", "layers.cu")
)


@cuda.cupy.memoize(for_each_device=True)
def _module(source: str) -> Any:
    module = cuda.cupy.cuda.Module()
    module.load(cuda.cupy.cuda.compiler.compile_using_nvrtc(FUNCTIONS + source, OPTIONS)[0])
    return module


@cuda.cupy.memoize(for_each_device=True)
def kernel(source: str, name: str) -> Any:
    """To be called with the grid, the block and the arguments."""
    return _module(source).get_function(name)
