"""Invariant representation learning with autoencoders, in Chainer.

The names in `__all__` are the public API. The modules beneath are internal.
"""

from chainer_acvae.api import train
from chainer_acvae.errors import AcvaeError
from chainer_acvae.model import Model, load

__version__ = "0.1.0"
__all__ = ["AcvaeError", "Model", "load", "train"]
