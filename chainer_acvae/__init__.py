"""Invariant representation learning with autoencoders, in Chainer.

The names in `__all__` are the public API. The modules beneath are internal.
"""

from typing import TYPE_CHECKING, Any

from chainer_acvae import interrupts

with interrupts.held_back():
    from chainer_acvae import released
    from chainer_acvae.api import align, load, train, tune, verify
    from chainer_acvae.core import AcvaeError, __version__
    from chainer_acvae.inference.model import Model
    from chainer_acvae.methods.factory import NetworkSpec

if TYPE_CHECKING:
    from chainer_acvae.auditing.given import audit
    from chainer_acvae.transformer import InvariantEncoder, TunedEncoder, leak_scorer

__all__ = [
    "AcvaeError",
    "InvariantEncoder",
    "Model",
    "NetworkSpec",
    "TunedEncoder",
    "align",
    "audit",
    "leak_scorer",
    "load",
    "train",
    "tune",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in ("InvariantEncoder", "TunedEncoder", "leak_scorer"):
        from chainer_acvae import transformer  # scikit-learn is slow to import

        return getattr(transformer, name)
    if name == "audit":
        from chainer_acvae.auditing.given import audit

        return audit
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
