"""Moyer et al.: the invariant VAE."""

from chainer_acvae.methods.base import Batch, Method
from chainer_acvae.nn import Variable
from chainer_acvae.nn.losses import pairwise_kl, prior_kl


class Invariant(Method):
    conditionings = ("partial",)  # Eq. 2 needs z to depend on x alone
    weights = ("lambda_",)
    defaults = {"lambda_": 1.0}
    presets = {"mnist": {"hidden": 512, "layers": 2, "epochs": 30}}
    has_prior = True

    def loss(self, batch: Batch, posterior: Variable, z: Variable) -> Variable:
        """Eq. 18, negated: KL + λ·KL[q(z|x) ‖ q(z)] + (1 + λ)·NLL."""
        lambda_ = self.config.lambda_
        compression = prior_kl(posterior) + lambda_ * pairwise_kl(posterior)
        return compression + (1 + lambda_) * self.reconstruction_nll(batch, z)
