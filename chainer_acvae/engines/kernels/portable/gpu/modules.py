"""Compiles our CUDA sources, keeps the results on disk, and launches their kernels."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chainer_acvae.core import AcvaeError, storage
from chainer_acvae.core.compat import cuda
from chainer_acvae.engines.kernels.portable.formulas import RECORDING

# CuPy's own kernel classes, which have a cache, add --ftz=true whatever they are asked.
OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
FUNCTIONS, LAYERS = (
    Path(__file__).with_name(name).read_text() for name in ("functions.cuh", "layers.cu")
)


def _compiled(source: str) -> bytes:
    """Kept where CuPy keeps its own. A file begins with its hash, so a damaged one is not used."""
    driver = cuda.cupy.cuda
    if os.environ.get("CUPY_CACHE_IN_MEMORY", "0") not in ("", "0"):
        return driver.compiler.compile_using_nvrtc(source, OPTIONS)[0]
    key = source, OPTIONS, driver.nvrtc.getVersion(), driver.Device().compute_capability
    name = hashlib.sha256(repr(key).encode()).hexdigest()
    folder = os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache"))
    file = Path(folder, f"acvae-{name}.cubin")
    with contextlib.suppress(OSError):
        stored = file.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    code = driver.compiler.compile_using_nvrtc(source, OPTIONS)[0]
    with contextlib.suppress(OSError, AcvaeError):  # then every process compiles
        file.parent.mkdir(parents=True, exist_ok=True)
        storage.write_atomically(file, hashlib.sha256(code).digest() + code)
    return code


@cuda.cupy.memoize(for_each_device=True)
def _module(source: str) -> Any:
    module = cuda.cupy.cuda.Module()
    module.load(_compiled(FUNCTIONS + source))
    return module


@cuda.cupy.memoize(for_each_device=True)
def kernel(source: str, name: str) -> Callable:
    return _module(source).get_function(name)


def launch(
    source: str, name: str, grid: tuple[int, ...], block: tuple[int, ...], *arguments: object
) -> None:
    if recording := RECORDING.get():
        recording.calls.append((kernel(source, name), grid, block, arguments))
    else:
        kernel(source, name)(grid, block, arguments)
