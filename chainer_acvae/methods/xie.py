"""Xie et al.: adversarial feature learning by gradient reversal, a baseline of Moyer et al."""

from chainer_acvae.methods.base import Batch, Method
from chainer_acvae.nn import Variable
from chainer_acvae.nn.losses import scale_gradient


class Xie(Method):
    conditionings = ("full", "partial")
    weights = ("lambda_",)
    defaults = {"lambda_": 1.0}
    presets = {"adult": {"lambda_": 10.0}, "german": {"lambda_": 0.3}}
    noise_draws = 0
    supervised = True

    def sizes(self) -> dict[str, list[int]]:
        latent, hidden = self.config.latent, self.config.hidden
        return {
            "encoder": [*super().sizes()["encoder"][:-1], latent],
            "predictor": [latent, hidden, self.layouts.y.outputs],
            "adversary": [latent, hidden, hidden, hidden, self.layouts.s.outputs],
        }

    def players(self) -> dict[str, list[str]]:
        return {"main": list(self.nets)}

    def loss(self, batch: Batch, posterior: Variable, z: Variable) -> Variable:
        """Both cross-entropies; the adversary's reaches the encoder multiplied by −λ."""
        loss = self.prediction_nll(batch, z)
        return loss + self.adversary_nll(batch, scale_gradient(z, factor=-self.config.lambda_))

    def update(self, batch: Batch) -> None:
        self.minimize("main", self.loss(batch, *self.encode(batch.x, batch.s, batch.noise)))
