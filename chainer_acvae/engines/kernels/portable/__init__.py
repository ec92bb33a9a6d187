"""The arithmetic of docs/portable.md, which gives the same bits on every machine."""

from typing import Any

import numpy as np

from chainer_acvae.core import AcvaeError


def portable_kernels(xp: Any, threads: int) -> Any:
    if xp is not np:
        raise AcvaeError("--engine portable runs on the CPU: add --device cpu")
    from chainer_acvae.engines.kernels.portable.cpu import PortableKernels  # Numba is slow to load

    return PortableKernels(threads)
