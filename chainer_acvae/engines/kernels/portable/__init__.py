"""The arithmetic of docs/portable.md, which gives the same bits on every machine."""

from typing import Any

import numpy as np


def portable_kernels(xp: Any, threads: int) -> Any:
    """Imported late: one needs CuPy, and the other Numba, which is slow to load."""
    if xp is not np:
        from chainer_acvae.engines.kernels.portable.gpu import PortableGpuKernels

        return PortableGpuKernels()
    from chainer_acvae.engines.kernels.portable.cpu import PortableKernels

    return PortableKernels(threads)
