"""Wang et al.: the conditional VAE with adversarial censoring or KL censoring."""

from chainer_acvae.methods.base import Batch, Method
from chainer_acvae.nn import Variable
from chainer_acvae.nn.losses import prior_kl


class Censored(Method):
    conditionings = ("full", "partial", "basic")
    weights = ("lambda_", "gamma")
    has_prior = True

    def loss(self, batch: Batch, posterior: Variable, z: Variable) -> Variable:
        """Eq. 6 with the KL weight of Eq. 7, negated: γ·KL + NLL − λ·cross-entropy."""
        gamma, lambda_ = self.config.gamma, self.config.lambda_
        loss = gamma * prior_kl(posterior) + self.reconstruction_nll(batch, z)
        if lambda_:
            loss = loss - lambda_ * self.adversary_nll(batch, z)
        return loss
