"""Wang et al.: the conditional VAE with adversarial censoring or KL censoring."""

from chainer_acvae import losses
from chainer_acvae.engine import Engine, Objective, Value
from chainer_acvae.methods.base import Batch, Method


class Censored(Method):
    conditionings = ("full", "partial", "basic")
    weights = ("lambda_", "gamma")
    has_prior = True

    def objective(self, ops: Engine, batch: Batch) -> tuple[Objective, Value]:
        """Eq. 6 with the KL weight of Eq. 7, negated: γ·KL + NLL − λ·cross-entropy."""
        posterior, z = self.encode(ops, batch)
        terms = [
            (self.config.gamma, ops.term("kl", losses.prior_kl, posterior)),
            (1.0, self.reconstruction_nll(ops, batch, z)),
        ]
        if self.config.lambda_:
            terms.append((-self.config.lambda_, self.adversary_nll(ops, batch, z)))
        return terms, z
