"""Mistakes that consist of one wrong number, each with the values that people choose."""

import functools
import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from parity.mistakes.mistake import Mistake
from parity.reference.operations import Array, Tensors, Term, row_mean, sigmoid

Split = tuple[Array, Array, Callable[[Array, Array], Array]]
DECAYS = 0.01, 0.1, 0.05, 0.02, 1e-3, 5e-4, 1e-4, 1e-5, 1e-6
CLIPS = 0.25, 0.1, 0.5, 1, 2, 3, 5, 10, 100
CLAMPS = 10, 2, 4, 5, 6, 7, 8, 12, 15, 20, 30
EPSILONS = 1e-5, 1e-3, 1e-4, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-12
WEIGHTS = 0.5, 0.01, 0.1, 1, 2, 4, 5, 10, 20, 50, 100
SETTINGS = "learning_rate", "gamma", "lambda"  # a case gives these, and the reference the rest


class Constant(Mistake):
    """A subclass's docstring has {} for the value. `at` gives the mistake with one value."""

    attribute: ClassVar[str]  # that holds the value
    usual: ClassVar[tuple[float, ...]]  # the self-test makes the first

    @classmethod
    @functools.cache
    def at(cls, value: float) -> type[Mistake]:
        class Valued(Mistake):
            def run(self) -> Tensors:
                self.settings = {**self.settings, cls.attribute: value}
                return super().run()

        members = {cls.attribute: value, "__doc__": cls.diagnosis(f"{value:.10g}")}
        bases = (cls, Valued) if cls.attribute in SETTINGS else (cls,)
        return type(cls.__name__, bases, members)

    @classmethod
    def diagnosis(cls, value: str = "X") -> str:
        return str(cls.__doc__).format(value)


class AdamBetaOne(Constant):
    """Adam's beta1 is {}."""

    cure, attribute, usual = "Set it to 0.9.", "beta1", (0.5, 0, 0.8, 0.95, 0.99)


class AdamBetaTwo(Constant):
    """Adam's beta2 is {}."""

    cure, attribute, usual = "Set it to 0.999.", "beta2", (0.98, 0.9, 0.95, 0.99, 0.9999)


class AdamEpsilon(Constant):
    """Adam's epsilon is {}."""

    cure, attribute, usual = "Set it to 1e-8.", "epsilon", EPSILONS


class VarianceFloor(Constant):
    """The Gaussian likelihood's variance is {} + exp(raw)."""

    cure, attribute, usual = "var = 0.01 + exp(raw).", "variance_floor", (1e-3, 0.1, 1e-4, 1e-6)


class LearningRate(Constant):
    """The learning rate is {}."""

    cure, attribute = "Take it from the case's settings.", "learning_rate"
    usual = 3e-4, 1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 3e-3, 0.01, 0.1


class KlWeight(Constant):
    """The KL enters the loss with weight {}."""

    cure, attribute, usual = "Weight it by gamma.", "gamma", WEIGHTS


class CensoringWeight(Constant):
    """Lambda is {}."""

    cure, attribute, usual = "Take it from the case's settings.", "lambda", WEIGHTS


class DecoupledDecay(Constant):
    """The weights decay by {} times the learning rate, as in AdamW."""

    cure, attribute, usual = "Use Adam with no weight decay.", "decay", DECAYS
    decay: float

    def adam(self, weight: Array, gradient: Array, m: Array, v: Array, t: int, rate: float) -> Term:
        return super().adam(weight * (1 - self.decay * rate), gradient, m, v, t, rate)


class DecayInAdam(Constant):
    """The optimiser adds {} times each weight to its gradient: L2 decay."""

    cure, attribute, usual = "Set weight_decay to 0.", "adams_decay", DECAYS
    adams_decay: float

    def adam(self, weight: Array, gradient: Array, m: Array, v: Array, t: int, rate: float) -> Term:
        return super().adam(weight, gradient + self.adams_decay * weight, m, v, t, rate)


class DecayInGradients(Constant):
    """Each gradient holds {} times its weight: L2 decay."""

    cure, attribute, usual = "Remove the decay.", "penalty_rate", DECAYS
    penalty_rate: float

    def descend(self, optimiser: str, loss: Array) -> None:
        for name in self.parameters(optimiser):
            self.accumulate(name, self.penalty_rate * self.weights[name])
        super().descend(optimiser, loss)


def clip_norm(gradients: Tensors, names: list[str], most: float) -> Tensors:
    norm = math.sqrt(sum(np.square(gradients[name], dtype=float).sum() for name in names))
    return gradients | {name: gradients[name] * min(1, most / (norm or 1)) for name in names}


class NormClipped(Constant):
    """The gradients are clipped to a joint norm of {}."""

    cure, attribute, usual = "Remove the clipping.", "most_norm", CLIPS
    most_norm: float

    def descend(self, optimiser: str, loss: Array) -> None:
        self.gradients = clip_norm(self.gradients, self.parameters(optimiser), self.most_norm)
        super().descend(optimiser, loss)


class NormClippedInAdam(Constant):
    """The optimiser clips the gradients to a joint norm of {}."""

    cure, attribute, usual = "Remove the clipping.", "adams_most_norm", CLIPS
    adams_most_norm: float

    def update(self, optimiser: str, names: list[str]) -> None:
        self.gradients = clip_norm(self.gradients, names, self.adams_most_norm)
        super().update(optimiser, names)


class ValuesClipped(Constant):
    """Each element of a gradient is clipped at {}."""

    cure, attribute, usual = "Remove the clipping.", "most_value", CLIPS
    most_value: float

    def descend(self, optimiser: str, loss: Array) -> None:
        most = self.most_value
        self.gradients = {name: g.clip(-most, most) for name, g in self.gradients.items()}
        super().descend(optimiser, loss)


class ValuesClippedInAdam(Constant):
    """The optimiser clips each element of a gradient at {}."""

    cure, attribute, usual = "Remove the clipping.", "adams_most_value", CLIPS
    adams_most_value: float

    def adam(self, weight: Array, gradient: Array, m: Array, v: Array, t: int, rate: float) -> Term:
        most = self.adams_most_value
        return super().adam(weight, gradient.clip(-most, most), m, v, t, rate)


def clamped(split: Split, low: float, high: float) -> Split:
    mean, free, backward = split
    ln_var = free.clip(low, high)
    return mean, ln_var, lambda d_mean, d_ln_var: backward(d_mean, d_ln_var * (ln_var == free))


class LogVarianceFloor(Constant):
    """The log-variance is clamped from below at {}."""

    cure, attribute, usual = "Remove the clamp.", "least_ln_var", tuple(-a for a in CLAMPS)
    least_ln_var: float

    def split(self, output: Array) -> Split:
        return clamped(super().split(output), self.least_ln_var, math.inf)


class LogVarianceCeiling(Constant):
    """The log-variance is clamped from above at {}."""

    cure, attribute, usual = "Remove the clamp.", "most_ln_var", CLAMPS
    most_ln_var: float

    def split(self, output: Array) -> Split:
        return clamped(super().split(output), -math.inf, self.most_ln_var)


class EpsilonInLogarithm(Constant):
    """The likelihood takes log(p + {}) of probabilities."""

    cure = "Compute it from logits: softplus(l) - x l."
    attribute, usual = "logarithms_guard", EPSILONS
    logarithms_guard: float

    def bernoulli(self, logits: Array, x: Array) -> Term:
        p, epsilon = sigmoid(logits), self.logarithms_guard
        on, off = p + epsilon, 1 - p + epsilon
        value = -x * np.log(on) - (1 - x) * np.log(off)
        return row_mean(value, ((1 - x) / off - x / on) * p * (1 - p))


class EpsilonOnVariance(Constant):
    """The pairwise KL adds {} to each variance."""

    cure = "Remove it, and work with differences of log-variances."
    attribute, usual = "variances_guard", (0.01, *EPSILONS)
    variances_guard: float

    def padded(self, ln_var: Array) -> Array:
        return np.log(np.exp(ln_var) + self.variances_guard)

    def kl_matrix(self, mean: Array, ln_var: Array) -> Array:
        return super().kl_matrix(mean, self.padded(ln_var))

    def pairwise_kl(self, mean: Array, ln_var: Array) -> Term:
        value, d_mean, d_padded = super().pairwise_kl(mean, self.padded(ln_var))
        return value, d_mean, d_padded * np.exp(ln_var - self.padded(ln_var))
