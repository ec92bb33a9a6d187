"""Moyer et al.: the supervised invariant information bottleneck."""

from chainer_acvae.methods.base import Batch, Method
from chainer_acvae.nn import Variable
from chainer_acvae.nn.losses import pairwise_kl


class VIB(Method):
    conditionings = ("partial",)
    weights = ("lambda_", "beta")
    defaults = {"lambda_": 0.01, "beta": 0.01}
    presets = dict.fromkeys(("adult", "german"), {"lambda_": 0.0001, "beta": 0.003})
    supervised = True

    def sizes(self) -> dict[str, list[int]]:
        predictor = [self.config.latent, self.config.hidden, self.layouts.y.outputs]
        return super().sizes() | {"predictor": predictor}

    def loss(self, batch: Batch, posterior: Variable, z: Variable) -> Variable:
        """Eq. 31, negated: −log p(y|z) + (β + λ)·KL[q(z|x) ‖ q(z)] + λ·NLL."""
        beta, lambda_ = self.config.beta, self.config.lambda_
        bottleneck = self.prediction_nll(batch, z) + (beta + lambda_) * pairwise_kl(posterior)
        return bottleneck + lambda_ * self.reconstruction_nll(batch, z)
