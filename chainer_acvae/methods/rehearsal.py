"""Before the tape stands in for Chainer, both take two steps with a tiny twin of the method.

The tape's networks and gradients are written by hand, and cannot follow an edit by themselves.
"""

from dataclasses import astuple
from typing import Any

import numpy as np

from chainer_acvae.core import chainer
from chainer_acvae.engines.kernels.fused import FusedKernels
from chainer_acvae.engines.nodes import Declined
from chainer_acvae.engines.stock import StockEngine
from chainer_acvae.engines.tape import Tape
from chainer_acvae.nn import Batch, Layout, Layouts, is_tanh_perceptron, using_engine

ROWS = 6
REACHES = (1, 30)  # of the networks' outputs: ordinary, and so large that a clamp would show


def objection(method: Any) -> str | None:
    """Why the tape would not give stock Chainer's result for this method, if it would not."""
    try:
        with chainer.using_config("train", True), chainer.force_backprop_mode():
            for name, network in method.nets.items():
                if not is_tanh_perceptron(network):
                    return f"the {name} is not linear layers with tanh between them"
            tape = Tape(FusedKernels(np, compiled=False))
            stock, taped = _results(method, StockEngine()), _results(method, tape)
    except Declined as reason:
        return reason.args[0]
    except Exception as error:  # Chainer's functions refuse the tape's values in many ways
        return f"the method does more than the tape's operations ({type(error).__name__})"
    for (name, expected), (_, found) in zip(stock, taped, strict=True):
        if not np.allclose(found, expected, rtol=1e-9, atol=1e-12, equal_nan=True):
            return f"a network or a loss has changed, so the tape's {name} is wrong"
    return None


def _results(method: Any, engine: Any) -> list[tuple[str, np.ndarray]]:
    config = method.config.replace(
        hidden=5, latent=4, dtype="float64", device="cpu", engine="stock"
    )
    few = (Layout(min(b, 4), min(g, 4), c[:2]) for b, g, c in map(astuple, method.layouts))
    twin, rng = type(method)(config, Layouts(*few)), np.random.default_rng(0)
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
        with np.errstate(all="ignore"), using_engine(engine):
            results.append(("sample", twin.encode(x, s, noise)[1].array))
            twin.step(Batch(x, s, y, noise))
    return results
