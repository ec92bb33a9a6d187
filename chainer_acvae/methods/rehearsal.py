"""Before the tape stands in for Chainer, both take two steps with a tiny twin of the method.

The tape's networks and gradients are written by hand, and cannot follow an edit by themselves.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from chainer_acvae.core import chainer
from chainer_acvae.engines.kernels.fused import FusedKernels
from chainer_acvae.engines.stock import StockEngine
from chainer_acvae.engines.tape import Declined, Tape
from chainer_acvae.nn import Batch, Layouts, is_tanh_perceptron, using_engine

ROWS = 6
REACHES = (1, 30)  # of the networks' outputs: ordinary, and so large that a clamp would show
# How Chainer's functions, and a method's own arithmetic, refuse values that they were not made for.
REFUSALS = TypeError, ValueError, AttributeError, chainer.utils.type_check.InvalidType


def objection(method: Any) -> str | None:
    """Why the tape would not give stock Chainer's result for this method, if it would not."""
    with chainer.using_config("train", True), chainer.force_backprop_mode():
        for name, network in method.nets.items():
            if not is_tanh_perceptron(network):
                return f"the {name} is not linear layers with tanh between them"
        try:
            stock = _results(method, StockEngine(), "a small twin of the method does not run")
            tape = Tape(FusedKernels(np, compiled=False))
            taped = _results(method, tape, "the method does more than the tape's operations")
        except Declined as reason:
            return reason.args[0]
    for (name, expected), (_, found) in zip(stock, taped, strict=True):
        if not np.allclose(found, expected, rtol=1e-9, atol=1e-12, equal_nan=True):
            return f"a network or a loss has changed, so the tape's {name} is wrong"
    return None


@contextlib.contextmanager
def _declining(problem: str) -> Iterator[None]:
    """Only for the method's own code, so that a bug of ours is not taken for a refusal."""
    try:
        yield
    except Declined:
        raise
    except REFUSALS as error:
        cause = " ".join(str(error).split())
        raise Declined(f"{problem} ({type(error).__name__}: {cause})") from error


def _results(method: Any, engine: Any, problem: str) -> list[tuple[str, np.ndarray]]:
    config = method.config.replace(
        hidden=5, latent=4, dtype="float64", device="cpu", engine="stock"
    )
    few, rng = Layouts(*(each.miniature() for each in method.layouts)), np.random.default_rng(0)
    with _declining(problem):
        twin = type(method)(config, few)
    twin.engine = engine
    results: list[tuple[str, np.ndarray]] = []

    def keep(optimizer: Any) -> None:
        for name, parameter in sorted(optimizer.target.namedparams()):
            results.append((f"gradient of {name[1:]}", parameter.grad.copy()))

    for optimizer in twin.optimizers.values():
        optimizer.add_hook(keep)
    for reach in REACHES:
        for bias in (network.layers[-1].b.array for network in twin.nets.values()):
            bias[:] = reach * np.resize([1, -1, 0.1, -0.1, 0], len(bias))
        x, s, y = (each.expand(rng.random((ROWS, each.columns)).round()) for each in twin.layouts)
        noise = rng.standard_normal((twin.noise_draws, config.k, ROWS, config.latent))
        with np.errstate(all="ignore"), using_engine(engine), _declining(problem):
            results.append(("sample", twin.encode(x, s, noise)[1].array))
            twin.step(Batch(x, s, y, noise))
    return results
