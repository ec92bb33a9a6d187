"""Louizos et al.: the variational fair autoencoder, a baseline of Moyer et al."""

from chainer_acvae.core import AcvaeError, Config, flag
from chainer_acvae.methods.base import Batch, Method
from chainer_acvae.nn import Layouts, Variable
from chainer_acvae.nn.losses import conditional_kl, mmd, prior_kl, sample, scale_gradient


class VFAE(Method):
    conditionings = ("full", "partial")
    weights = ("lambda_", "alpha")
    defaults = {"lambda_": 100.0}
    presets = dict.fromkeys(("adult", "german"), {"alpha": 10.0})
    noise_draws = 2
    supervised = True

    def __init__(self, config: Config, layouts: Layouts) -> None:
        if not layouts.s.is_groups:
            column = "COLUMN" if config.other_nuisances else config.nuisance
            raise AcvaeError(
                f"{flag('method', 'vfae')} compares groups, so its nuisance cannot be continuous; "
                f"if its numbers name groups, give {flag('kinds', {column: 'categorical'})}"
            )
        super().__init__(config, layouts)

    def sizes(self) -> dict[str, list[int]]:
        latent, y = self.config.latent, self.layouts.y
        second = [latent + y.features, *[self.config.hidden] * self.config.layers, 2 * latent]
        return super().sizes() | {
            "encoder2": second,
            "decoder2": second,
            "predictor": [latent, y.outputs],
        }

    def loss(self, batch: Batch, posterior: Variable, z: Variable) -> Variable:
        """The negated two-layer bound, + α·(−log q(y|z1)) + λ·MMD."""
        config, y, s = self.config, batch.tiled(batch.y), batch.tiled(batch.s)
        z1 = scale_gradient(z, factor=1)  # the published bits sum the bound's gradients apart
        posterior2 = self.nets["encoder2"](z1, y)
        z2 = sample(posterior2, noise=batch.noise[1].reshape(1, -1, config.latent))
        prior = self.nets["decoder2"](z2, y)
        bound = self.reconstruction_nll(batch, z1) + prior_kl(posterior2)
        bound += conditional_kl(posterior, prior)
        loss = bound + config.alpha * self.prediction_nll(batch, z)
        return loss + config.lambda_ * mmd(z, groups=s)
