"""Compiles CUDA source for the CPU, with the rounding that its options ask for."""

import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

HEADER = Path(__file__).with_name("cuda.h")
CACHE = Path(tempfile.gettempdir(), f"cpu-cuda-{os.getuid()}")
GXX = ["g++", "-std=c++17", "-O1", "-mfma", "-fexpensive-optimizations", "-fPIC", "-w", "-pipe"]


def once(source, options, suffix, make):
    """The file with what `make` gives for this source, which it is asked for only once."""
    CACHE.mkdir(mode=0o700, exist_ok=True)
    key = hashlib.sha256(repr((HEADER.read_text(), GXX, source, options)).encode()).hexdigest()
    if not (path := CACHE / f"{key}{suffix}").exists():
        with tempfile.NamedTemporaryFile(dir=CACHE, delete=False) as file:
            file.write(make())
        os.replace(file.name, path)
    return path


def _gxx(source, *flags):
    with tempfile.TemporaryDirectory() as scratch:
        file, out = Path(scratch, "kernel.cu"), Path(scratch, "out")
        file.write_text(source)
        done = subprocess.run([*GXX, *flags, file, "-o", out], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"g++ cannot compile a kernel:\n{done.stderr[:3000]}")
        return out.read_bytes()


@functools.cache
def _header(*flags):
    """Precompiled, which takes most of the time out of each kernel."""
    text = HEADER.read_text()
    return once(text, flags, ".gch", lambda: _gxx(text, *flags, "-xc++-header")).with_suffix("")


def library(source, options):
    """A shared library that has launch_NAME and copy_NAME for each kernel."""
    # CUDA flushes only float32, and the processor would flush float64 too.
    flushes = "-ftz=true" in options and "double" not in source
    fusing = f"-ffp-contract={'off' if '--fmad=false' in options else 'fast'}"
    text = re.sub(r'#include [<"]cupy/(complex|float16|atomics|bfloat16).cuh[>"]', "", source)
    text = text.replace('extern "C" __global__', "__global__")
    for name in re.findall(r"__global__ void (\w+)", text):
        text += f"\nKERNEL({name}, {int('__syncthreads' in source)}, {int(flushes)})"
    includes = [option for option in options if option.startswith("-I") and "cupy" in option]

    def make():
        return _gxx(text, fusing, *includes, "-include", _header(fusing), "-shared", "-xc++")

    return once(text, options, ".so", make)
