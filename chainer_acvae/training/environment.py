"""Everything outside the configuration that can change a run's bits."""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from chainer_acvae.core import Config, __version__
from chainer_acvae.core.compat import chainer, cuda
from chainer_acvae.core.devices import resolve_device


def resolve(config: Config) -> Config:
    """The configuration with the device and thread count that it gets on this machine."""
    threads = config.threads or _blas().get("num_threads", 1)
    return config.replace(device=resolve_device(config.device), threads=threads)


def describe(config: Config) -> dict[str, Any]:
    blas = _blas()
    build = np.show_config(mode="dicts")
    library = build["Build Dependencies"]["blas"]
    environment = {
        "chainer_acvae": __version__,
        "python": platform.python_version(),
        "chainer": chainer.__version__,
        "numpy": np.__version__,
        "numba": metadata.version("numba"),
        "blas": f"{library['name']} {library.get('version')}",
        "blas_kernel": blas.get("architecture"),
        "simd": " ".join(build["SIMD Extensions"].get("found", [])),
        "platform": f"{platform.system()} {platform.machine()} {' '.join(platform.libc_ver())}",
        "cpu": _processor(),
        "threads": config.threads,
        "device": config.device,
    }
    if config.device != "cpu":
        gpu = cuda.cupy.cuda.Device(int(config.device))
        environment |= {
            "gpu": f"compute capability {gpu.compute_capability}, "
            f"{gpu.attributes['MultiProcessorCount']} multiprocessors",
            "cupy": cuda.cupy.__version__,
            "cuda": cuda.cupy.cuda.runtime.runtimeGetVersion(),
            "cupy_accelerators": os.environ.get("CUPY_ACCELERATORS", "cub"),
            "cupy_tf32": os.environ.get("CUPY_TF32", "0"),
        }
    return environment


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{key} was {before.get(key)}, is {now.get(key)}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]


def _blas() -> dict[str, Any]:
    """NumPy's BLAS; SciPy may have loaded a second one."""
    libraries = [library for library in threadpool_info() if library["user_api"] == "blas"]
    return max(libraries, key=lambda library: "numpy" in library["filepath"], default={})


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "") or platform.processor()
