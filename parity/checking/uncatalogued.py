"""Differences that the catalogue lacks on purpose. The self-test plants mistakes behind them."""

import numpy as np

from parity.mistakes.mistake import Mistake
from parity.reference.operations import Array, Backward, PairBackward


class Softsign(Mistake):
    """The hidden units are a / (1 + |a|)."""

    def activation(self, a: Array) -> tuple[Array, Backward]:
        return a / (1 + abs(a)), lambda d_h: d_h / (1 + abs(a)) ** 2


class NoiseSquashed(Mistake):
    """The noise passes through a tanh."""

    def sample(self, mean: Array, ln_var: Array, noise: Array) -> tuple[Array, PairBackward]:
        return super().sample(mean, ln_var, np.tanh(noise))


# Each with the stage in which it shows.
UNCATALOGUED: dict[type[Mistake], str] = {Softsign: "activations", NoiseSquashed: "sampling"}
