"""Louizos et al.: the variational fair autoencoder, a baseline of Moyer et al."""

from chainer_acvae import losses
from chainer_acvae.config import Config
from chainer_acvae.engine import Engine, Objective, Value
from chainer_acvae.errors import AcvaeError
from chainer_acvae.layout import Layouts
from chainer_acvae.methods.base import Batch, Method


class VFAE(Method):
    conditionings = ("full", "partial")
    weights = ("lambda_", "alpha")
    defaults = {"lambda_": 100.0}
    presets = dict.fromkeys(("adult", "german"), {"alpha": 10.0})
    noise_draws = 2
    supervised = True

    def __init__(self, config: Config, layouts: Layouts) -> None:
        if not layouts.s.categorical:
            raise AcvaeError("--method vfae compares groups, so its nuisance cannot be continuous")
        super().__init__(config, layouts)

    def sizes(self) -> dict[str, list[int]]:
        latent, y = self.config.latent, self.layouts.y
        second = [latent + y.features, *[self.config.hidden] * self.config.layers, 2 * latent]
        return super().sizes() | {
            "encoder2": second,
            "decoder2": second,
            "predictor": [latent, y.outputs],
        }

    def objective(self, ops: Engine, batch: Batch) -> tuple[Objective, Value]:
        """The negated two-layer bound, + α·(−log q(y|z1)) + λ·MMD. The code z is z1."""
        y, s = batch.tiled(batch.y), batch.tiled(batch.s)
        posterior, z = self.encode(ops, batch)
        for_bound, for_penalties = ops.branch(z), ops.branch(z)
        posterior2 = ops.mlp(self.nets["encoder2"], for_bound, y)
        z2 = ops.sample("z2", posterior2, batch.noise[1].reshape(1, -1, self.config.latent))
        prior = ops.mlp(self.nets["decoder2"], z2, y)
        return [
            (1.0, self.reconstruction_nll(ops, batch, for_bound)),
            (1.0, ops.term("kl2", losses.prior_kl, posterior2)),
            (1.0, ops.term("conditional_kl", losses.conditional_kl, posterior, prior)),
            (self.config.alpha, self.prediction_nll(ops, batch, for_penalties)),
            (self.config.lambda_, ops.term("mmd", losses.mmd, for_penalties, groups=s)),
        ], z
