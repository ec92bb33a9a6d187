"""Our own original: the model of paper.py, as a model, a loss and optimisers."""

from typing import Any

import numpy as np

from chainer_acvae.core.compat import chainer
from parity import paper
from parity.checking.declaration import declared
from parity.reference.operations import Array

ROWS = 8


def model(**settings: Any) -> tuple[Any, Any, Any]:
    meant = declared(settings, ("cond", "lambda_", "gamma"))
    vae = paper.VAE(meant.cond or "full", seed=0)
    adversary = paper.MLP(paper.LATENT, paper.DIGITS, paper.stream(0, "adversary"))

    def losses(x: Array, s: Array) -> tuple[Any, Any]:
        z, kl, nll = vae(x, s, np.random)
        main = meant.gamma * kl + nll - meant.lambda_ * paper.cross_entropy(adversary(z), s)
        return main, paper.cross_entropy(adversary(z.array), s)

    optimisers = [chainer.optimizers.Adam().setup(each) for each in (vae, adversary)]
    return {"": vae, "adversary": adversary}, losses, optimisers


def batch() -> list[Array]:
    return [part[:ROWS] for part in paper.read_mnist("t10k")]
