"""Mistakes that consist of one wrong number, which the diagnosis fits to the answer."""

import functools
import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from parity.mistakes.mistake import Mistake
from parity.reference.architecture import Settings
from parity.reference.operations import Array, Tensors, Term, row_mean, sigmoid

Grid = tuple[float, ...]
Split = tuple[Array, Array, Callable[[Array, Array], Array]]
DECAYS = 0, 1e-3, 1e3
CLIPS = 1e12, 1e3, 30, 3, 0.3, 0


class Constant(Mistake):
    """A subclass's docstring has {} for the value. `at` gives the mistake with one value."""

    # Each grid leads away from a value that changes nothing. The fit looks between its points.
    grids: ClassVar[tuple[Grid, ...]] = ()
    example: ClassVar[float]  # for the self-test
    setting: ClassVar[str] = ""  # the case's setting that the value replaces, if any
    attribute: ClassVar[str] = ""  # or the reference's attribute

    @classmethod
    @functools.lru_cache(maxsize=2048)
    def at(cls, value: float) -> type[Mistake]:
        wrong, text = (cls.setting or cls.name(), value), cls.diagnosis(f"{value:.10g}")
        replaced = {cls.attribute: value} if cls.attribute else {}
        return type(cls.__name__, (cls,), {"wrong": wrong, "__doc__": text, **replaced})

    @classmethod
    def diagnosis(cls, value: str = "X") -> str:
        return str(cls.__doc__).format(value)

    @classmethod
    def replaces(cls) -> set[str]:
        if cls.setting:
            return {"update_parameter" if cls.setting == "learning_rate" else "run"}
        return {cls.attribute, *super().replaces()} - set(vars(Constant))

    @classmethod
    def search(cls, settings: Settings) -> tuple[Grid, ...]:
        if cls.setting not in settings:
            return cls.grids
        right = settings[cls.setting]
        return (right, 0), (right, 10 * (right or 1), 1e4 * (right or 1))

    def run(self) -> Tensors:
        self.settings = {**self.settings, **self.values}
        return super().run()

    @functools.cached_property
    def values(self) -> dict[str, float]:
        """Those of every constant that this port has wrong."""
        return dict(vars(base)["wrong"] for base in type(self).__mro__ if "wrong" in vars(base))


class AdamBetaOne(Constant):
    """Adam's beta1 is {}."""

    cure, attribute, example = "Set it to 0.9.", "beta1", 0.5
    grids = (0.9, 0), (0.9, 0.9999)


class AdamBetaTwo(Constant):
    """Adam's beta2 is {}."""

    cure, attribute, example = "Set it to 0.999.", "beta2", 0.98
    grids = (0.999, 0.9, 0), (0.999, 0.999999)


class AdamEpsilon(Constant):
    """Adam's epsilon is {}."""

    cure, attribute, example = "Set it to 1e-8.", "epsilon", 1e-6
    grids = (1e-8, 1e-30), (1e-8, 3e-7, 3e-5, 3e-3, 3)


class VarianceFloor(Constant):
    """The Gaussian likelihood's variance is {} + exp(raw)."""

    cure, attribute, example = "var = 0.01 + exp(raw).", "variance_floor", 0.001
    grids = (0.01, 1e-12), (0.01, 3)


class LearningRate(Constant):
    """The learning rate is {}."""

    cure, setting, example = "Take it from the case's settings.", "learning_rate", 3e-4


class KlWeight(Constant):
    """The KL enters the loss with weight {}."""

    cure, setting, example = "Weight it by gamma.", "gamma", 0.7


class CensoringWeight(Constant):
    """Lambda is {}."""

    cure, setting, example = "Take it from the case's settings.", "lambda", 1.3


class DecoupledDecay(Constant):
    """The weights decay by {} times the learning rate, as in AdamW."""

    cure, grids, example = "Use Adam with no weight decay.", (DECAYS,), 0.2

    def adam(self, weight: Array, gradient: Array, m: Array, v: Array, t: int, rate: float) -> Term:
        return super().adam(
            weight * (1 - self.values[DecoupledDecay.name()] * rate), gradient, m, v, t, rate
        )


class DecayInAdam(Constant):
    """The optimiser adds {} times each weight to its gradient: L2 decay."""

    cure, grids, example = "Set weight_decay to 0.", (DECAYS,), 0.01

    def adam(self, weight: Array, gradient: Array, m: Array, v: Array, t: int, rate: float) -> Term:
        return super().adam(
            weight, gradient + self.values[DecayInAdam.name()] * weight, m, v, t, rate
        )


class DecayInGradients(Constant):
    """Each gradient holds {} times its weight: L2 decay."""

    cure, grids, example = "Remove the decay.", (DECAYS,), 0.01

    def descend(self, optimiser: str, loss: Array) -> None:
        for name in self.parameters(optimiser):
            self.accumulate(name, self.values[DecayInGradients.name()] * self.weights[name])
        super().descend(optimiser, loss)


def clip_norm(gradients: Tensors, names: list[str], most: float) -> Tensors:
    norm = math.sqrt(sum(np.square(gradients[name], dtype=float).sum() for name in names))
    return gradients | {name: gradients[name] * min(1, most / (norm or 1)) for name in names}


class NormClipped(Constant):
    """The gradients are clipped to a joint norm of {}."""

    cure, grids, example = "Remove the clipping.", (CLIPS,), 0.25

    def descend(self, optimiser: str, loss: Array) -> None:
        most = self.values[NormClipped.name()]
        self.gradients = clip_norm(self.gradients, self.parameters(optimiser), most)
        super().descend(optimiser, loss)


class NormClippedInAdam(Constant):
    """The optimiser clips the gradients to a joint norm of {}."""

    cure, grids, example = "Remove the clipping.", (CLIPS,), 0.25

    def update(self, optimiser: str, names: list[str]) -> None:
        self.gradients = clip_norm(self.gradients, names, self.values[NormClippedInAdam.name()])
        super().update(optimiser, names)


class ValuesClipped(Constant):
    """Each element of a gradient is clipped at {}."""

    cure, grids, example = "Remove the clipping.", (CLIPS,), 0.1

    def descend(self, optimiser: str, loss: Array) -> None:
        most = self.values[ValuesClipped.name()]
        self.gradients = {name: g.clip(-most, most) for name, g in self.gradients.items()}
        super().descend(optimiser, loss)


class ValuesClippedInAdam(Constant):
    """The optimiser clips each element of a gradient at {}."""

    cure, grids, example = "Remove the clipping.", (CLIPS,), 0.1

    def adam(self, weight: Array, gradient: Array, m: Array, v: Array, t: int, rate: float) -> Term:
        most = self.values[ValuesClippedInAdam.name()]
        return super().adam(weight, gradient.clip(-most, most), m, v, t, rate)


def clamped(split: Split, low: float, high: float) -> Split:
    mean, free, backward = split
    ln_var = free.clip(low, high)
    return mean, ln_var, lambda d_mean, d_ln_var: backward(d_mean, d_ln_var * (ln_var == free))


class LogVarianceFloor(Constant):
    """The log-variance is clamped from below at {}."""

    cure, grids, example = "Remove the clamp.", ((-60, -25, -15, -8, -3, 0),), -10

    def split(self, output: Array) -> Split:
        return clamped(super().split(output), self.values[LogVarianceFloor.name()], math.inf)


class LogVarianceCeiling(Constant):
    """The log-variance is clamped from above at {}."""

    cure, grids, example = "Remove the clamp.", ((60, 15, 0),), 10

    def split(self, output: Array) -> Split:
        return clamped(super().split(output), -math.inf, self.values[LogVarianceCeiling.name()])


class EpsilonInLogarithm(Constant):
    """The likelihood takes log(p + {}) of probabilities."""

    cure, example = "Compute it from logits: softplus(l) - x l.", 1e-5
    grids = ((1e-30, 1e-13, 3e-9, 3e-6, 3e-2),)

    def bernoulli(self, logits: Array, x: Array) -> Term:
        p, epsilon = sigmoid(logits), self.values[EpsilonInLogarithm.name()]
        on, off = p + epsilon, 1 - p + epsilon
        value = -x * np.log(on) - (1 - x) * np.log(off)
        return row_mean(value, ((1 - x) / off - x / on) * p * (1 - p))


class EpsilonOnVariance(Constant):
    """The pairwise KL adds {} to each variance."""

    cure, example = "Remove it, and work with differences of log-variances.", 0.02
    grids = ((1e-30, 3e-9, 3e-6, 3e-2),)

    def padded(self, ln_var: Array) -> Array:
        return np.log(np.exp(ln_var) + self.values[EpsilonOnVariance.name()])

    def kl_matrix(self, mean: Array, ln_var: Array) -> Array:
        return super().kl_matrix(mean, self.padded(ln_var))

    def pairwise_kl(self, mean: Array, ln_var: Array) -> Term:
        value, d_mean, d_padded = super().pairwise_kl(mean, self.padded(ln_var))
        return value, d_mean, d_padded * np.exp(ln_var - self.padded(ln_var))
