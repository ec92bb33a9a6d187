"""Moyer et al.: the invariant VAE."""

from chainer_acvae import losses
from chainer_acvae.engine import Engine, Objective, Value
from chainer_acvae.methods.base import Batch, Method


class Invariant(Method):
    conditionings = ("partial",)  # Eq. 2 needs z to depend on x alone
    weights = ("lambda_",)
    defaults = {"lambda_": 1.0}
    presets = {"mnist": {"hidden": 512, "layers": 2, "epochs": 30}}
    has_prior = True

    def objective(self, ops: Engine, batch: Batch) -> tuple[Objective, Value]:
        """Eq. 18, negated: KL + λ·KL[q(z|x) ‖ q(z)] + (1 + λ)·NLL."""
        lambda_ = self.config.lambda_
        posterior, z = self.encode(ops, batch)
        posterior = ops.branch(posterior)
        return [
            (1.0, ops.term("kl", losses.prior_kl, posterior)),
            (lambda_, ops.term("pairwise_kl", losses.pairwise_kl, posterior)),
            (1 + lambda_, self.reconstruction_nll(ops, batch, z)),
        ], z
