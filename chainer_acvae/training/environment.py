"""Everything outside the configuration that can change a run's bits."""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import threadpool_info

from chainer_acvae.core import Config, __version__
from chainer_acvae.core.compat import chainer, cuda
from chainer_acvae.core.devices import resolve_device
from chainer_acvae.core.streams import RELEASED_STREAMS, fingerprint

Environment: TypeAlias = dict[str, Any]  # as config.json records it

# All that the portable arithmetic depends on, as it was for the runs that do not record it.
ESSENTIALS = {"arithmetic": "chainer", "random_streams": RELEASED_STREAMS}
ACCELERATE_THREADS = "VECLIB_MAXIMUM_THREADS"
THREADS_IGNORED = (
    "--threads does nothing with this NumPy's BLAS, and is not recorded. For Apple's Accelerate, "
    f"set {ACCELERATE_THREADS} before starting."
)


def resolve(config: Config) -> Config:
    """The configuration with the device and thread count that it gets on this machine."""
    blas = _blas()
    threads = config.threads or blas.get("num_threads") or os.cpu_count()
    if config.engine != "portable" and not blas:
        asked = os.environ.get(ACCELERATE_THREADS, "")
        threads = int(asked) if asked.isdecimal() and int(asked) > 0 else None
    return config.replace(device=resolve_device(config.device), threads=threads)


def describe(config: Config) -> Environment:
    blas = _blas()
    build = np.show_config(mode="dicts")
    library = build["Build Dependencies"]["blas"]
    environment = {
        "chainer_acvae": __version__,
        "arithmetic": config.arithmetic,
        "random_streams": fingerprint(),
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
        with gpu:
            cublas = cuda.cupy.cuda.cublas.getVersion(gpu.cublas_handle)
        environment |= {
            "gpu": f"compute capability {gpu.compute_capability}, "
            f"{gpu.attributes['MultiProcessorCount']} multiprocessors",
            "cupy": cuda.cupy.__version__,
            "cuda": cuda.cupy.cuda.runtime.runtimeGetVersion(),  # as CuPy was linked
            "cuda_driver": cuda.cupy.cuda.runtime.driverGetVersion(),
            "cublas": cublas,
            "nvrtc": ".".join(map(str, cuda.cupy.cuda.nvrtc.getVersion())),
            "cupy_accelerators": os.environ.get("CUPY_ACCELERATORS", "cub"),
            "cupy_tf32": os.environ.get("CUPY_TF32", "0"),
        }
    return environment


def differences(before: Environment, now: Environment) -> list[str]:
    """Those that can matter. What a record leaves out counts as unchanged."""
    before, now = ESSENTIALS | before, ESSENTIALS | now
    keys = ESSENTIALS if "portable" in (before["arithmetic"], now["arithmetic"]) else now
    return [
        f"{key} was {before[key]}, is {now[key]}"
        for key in keys
        if before.get(key, now[key]) != now[key]
    ]


def _blas() -> dict[str, Any]:
    """NumPy's BLAS, if its threads can be set; SciPy may have loaded a second one."""
    if "accelerate" in np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]:
        return {}
    libraries = [library for library in threadpool_info() if library["user_api"] == "blas"]
    return max(libraries, key=lambda library: "numpy" in library["filepath"], default={})


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, "") or platform.processor()
