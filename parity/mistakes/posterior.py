"""Mistakes in sampling the codes and in the divergences between their distributions."""

from collections.abc import Callable

import numpy as np

from parity.mistakes.mistake import Mistake, scaled
from parity.reference.operations import Array, PairBackward, Term


class HalvesSwapped(Mistake):
    """The encoder's output is read as [ln_var | mean]."""

    cure = "The first d columns are the mean."

    def split(self, output: Array) -> tuple[Array, Array, Callable[[Array, Array], Array]]:
        first, second, backward = super().split(output)
        return second, first, lambda d_mean, d_ln_var: backward(d_ln_var, d_mean)


class VarianceAsDeviation(Mistake):
    """The noise is scaled by the variance, or ln_var is taken for a log deviation."""

    cure = "z = mean + exp(ln_var / 2) * noise."
    inconsistent = True

    def sample(self, mean: Array, ln_var: Array, noise: Array) -> tuple[Array, PairBackward]:
        z, backward = super().sample(mean, 2 * ln_var, noise)

        def doubled(d_z: Array) -> tuple[Array, Array]:
            d_mean, d_ln_var = backward(d_z)
            return d_mean, 2 * d_ln_var

        return z, doubled


class MeanAndDeviationSwapped(Mistake):
    """The mean and the deviation have swapped places: z = mean * noise + deviation."""

    cure = "z = mean + deviation * noise."
    inconsistent = True

    def sample(self, mean: Array, ln_var: Array, noise: Array) -> tuple[Array, PairBackward]:
        # The deviation is a sample with no mean and unit noise, whatever the form of sigma.
        deviation, back_deviation = super().sample(0 * mean, ln_var, np.ones_like(noise))

        def backward(d_z: Array) -> tuple[Array, Array]:
            return (d_z.reshape(noise.shape) * noise).sum(axis=0), back_deviation(d_z)[1]

        return (mean * noise).reshape(deviation.shape) + deviation, backward


class NoiseShared(Mistake):
    """All k samples of a row use the same noise."""

    cure = "Sample j of row i uses noise[j, i]."
    inconsistent = True

    def sample(self, mean: Array, ln_var: Array, noise: Array) -> tuple[Array, PairBackward]:
        return super().sample(mean, ln_var, np.broadcast_to(noise[0], noise.shape))


class SampleDetached(Mistake):
    """No gradient flows back through a sample: z, or the VFAE's z2."""

    cure = "Reparameterise: rsample(), not sample()."
    inconsistent = True

    def sample(self, mean: Array, ln_var: Array, noise: Array) -> tuple[Array, PairBackward]:
        z, backward = super().sample(mean, ln_var, noise)
        return z, lambda d_z: backward(0 * d_z)


class KlAveragedOverDimensions(Mistake):
    """The KL is averaged over the latent dimensions."""

    cure = "Sum over dimensions, and average over rows only."
    declaration = {"reduction": {"kl": "mean"}}

    def kl(self, mean: Array, ln_var: Array) -> Term:
        return scaled(super().kl(mean, ln_var), 1 / mean.shape[1])


class KlSummedOverRows(Mistake):
    """The KL is summed over the batch."""

    cure = "Divide by the number of rows."
    declaration = {"reduction": {"kl": "sum"}}

    def kl(self, mean: Array, ln_var: Array) -> Term:
        return scaled(super().kl(mean, ln_var), len(mean))


class KlNotHalved(Mistake):
    """The KL lacks its factor of one half."""

    cure = "KL = (mean^2 + var - ln_var - 1) / 2."

    def kl(self, mean: Array, ln_var: Array) -> Term:
        return scaled(super().kl(mean, ln_var), 2)


class KlSignFlipped(Mistake):
    """The KL is subtracted from the loss, so training drives the codes away from the prior."""

    cure = "Add it: the loss is the KL plus the reconstruction term."
    inconsistent = True

    def run(self) -> dict[str, Array]:
        self.settings = {**self.settings, "gamma": -self.settings.get("gamma", 1)}
        return super().run()


class KlDirectionReversed(Mistake):
    """This is KL(prior || q)."""

    cure = "Compute KL(q || prior): the prior's variance divides."

    def gaussian_kl(
        self, mean: Array, ln_var: Array, prior_mean: Array, prior_ln_var: Array
    ) -> Term:
        value, *gradients = super().gaussian_kl(prior_mean, prior_ln_var, mean, ln_var)
        return value, *gradients[2:], *gradients[:2]


class LogDeterminantReversed(Mistake):
    """The log-determinant in the pairwise KL has the wrong sign."""

    cure = "KL(q_i || q_j) holds ln_var_j - ln_var_i."
    inconsistent = True

    def kl_matrix(self, mean: Array, ln_var: Array) -> Array:
        determinant = ln_var.sum(axis=1)
        return super().kl_matrix(mean, ln_var) + determinant[:, None] - determinant


class DiagonalExcluded(Mistake):
    """The pairwise KL is averaged over B (B - 1) pairs."""

    cure = "Divide by B^2: the zeros on the diagonal count."

    def pairwise_kl(self, mean: Array, ln_var: Array) -> Term:
        return scaled(super().pairwise_kl(mean, ln_var), len(mean) / max(len(mean) - 1, 1))


class BandwidthOfOne(Mistake):
    """The MMD's kernel is exp(-|a - b|^2 / 2), whatever the size of z."""

    cure = "Divide the squared distance by 2 d."

    def bandwidth(self, latent: int) -> float:
        return 2
