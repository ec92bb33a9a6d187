"""Moyer et al.: the supervised invariant information bottleneck."""

from chainer_acvae import losses
from chainer_acvae.engine import Engine, Objective, Value
from chainer_acvae.methods.base import Batch, Method


class VIB(Method):
    conditionings = ("partial",)
    weights = ("lambda_", "beta")
    defaults = {"lambda_": 0.01, "beta": 0.01}
    presets = dict.fromkeys(("adult", "german"), {"lambda_": 0.0001, "beta": 0.003})
    supervised = True

    def sizes(self) -> dict[str, list[int]]:
        predictor = [self.config.latent, self.config.hidden, self.layouts.y.outputs]
        return super().sizes() | {"predictor": predictor}

    def objective(self, ops: Engine, batch: Batch) -> tuple[Objective, Value]:
        """Eq. 31, negated: −log p(y|z) + (β + λ)·KL[q(z|x) ‖ q(z)] + λ·NLL."""
        beta, lambda_ = self.config.beta, self.config.lambda_
        posterior, z = self.encode(ops, batch)
        return [
            (1.0, self.prediction_nll(ops, batch, z)),
            (beta + lambda_, ops.term("pairwise_kl", losses.pairwise_kl, posterior)),
            (lambda_, self.reconstruction_nll(ops, batch, z)),
        ], z
