"""Xie et al.: adversarial feature learning by gradient reversal, a baseline of Moyer et al."""

from chainer_acvae.engine import Engine, Loss, Objective, Value
from chainer_acvae.methods.base import Batch, Method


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

    def objective(self, ops: Engine, batch: Batch) -> tuple[Objective, Value]:
        """Both cross-entropies; the adversary's reaches the encoder multiplied by −λ."""
        z = ops.mlp(self.nets["encoder"], *self.encoder_inputs(batch.x, batch.s))
        return [
            (1.0, self.prediction_nll(ops, batch, z)),
            (1.0, self.adversary_nll(ops, batch, ops.reverse(z, self.config.lambda_))),
        ], z

    def update(self, ops: Engine, batch: Batch) -> dict[str, Loss]:
        objective, _ = self.objective(ops, batch)
        return {"loss": ops.minimize(self.optimizers["main"], objective)}
