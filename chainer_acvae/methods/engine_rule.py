"""A fast engine runs only the shipped code, on the objects that this code has made."""

import functools
import warnings
from typing import TYPE_CHECKING

from chainer_acvae.core import AcvaeError, Config, flag
from chainer_acvae.engines import tied
from chainer_acvae.engines.watch import Watch
from chainer_acvae.nn import KINDS

if TYPE_CHECKING:
    from chainer_acvae.methods.base import Method

_warned: dict = {}  # so that each line is said once


def code_objection(method_class: type, config: Config) -> str | None:
    """Why a fast engine may not run this method."""
    if config.network != "mlp":
        return "the networks are not the papers' perceptrons"
    for kind in method_class, *map(type, KINDS.values()):
        if not tied.has_class(kind):
            return f"{kind.__name__} is not a shipped class"
    return tied.edit()


def watch_objects(method: "Method") -> Watch:
    """All of a new method but the numbers in its arrays, and its counts of steps."""
    watch = Watch()
    watch.add_attributes("method", method, free=["engine", "_as_built"])
    watch.add_attributes("method.config", method.config)
    watch.add_items("method.nets", method.nets)
    watch.add_items("method.optimizers", method.optimizers)
    for path, link in method.networks.namedlinks(skipself=True):
        watch.add_attributes(path[1:], link, free=["name"])
    for path, parameter in method.networks.namedparams():
        for name in "raw_array", "requires_grad":
            watch.add(path[1:], functools.partial(getattr, parameter, name))
    for player, optimizer in method.optimizers.items():
        label = f"method.optimizers[{player!r}]"
        watch.add_attributes(label, optimizer, free=["t", "epoch"])
        watch.add_attributes(label, optimizer.hyperparam)
    return watch


def fall_back(objection: str, required: str | None) -> None:
    """Says that stock Chainer takes over, or refuses if another engine is `required`."""
    if required:
        raise AcvaeError(
            f"{flag('engine', required)} runs only the shipped code, and {objection}: "
            f"use {flag('engine', 'stock')}"
        )
    message = f"Using the stock engine: {objection}."
    # `warn` would add a line of our source.
    warnings.warn_explicit(message, UserWarning, "chainer_acvae", 0, registry=_warned)
