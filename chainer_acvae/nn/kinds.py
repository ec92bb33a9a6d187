"""A kind of column is one object: its likelihood, gradient, scaling and point estimate.

`nll` is summed over rows and columns. `gradient` is that of scale·nll, rounded in the order of
Chainer's backward pass: an equal formula would give other bits.
"""

import math
from typing import TypeAlias

import numpy as np

from chainer_acvae.core import Array, array_module, halves, side_by_side
from chainer_acvae.core.statistics import Statistics
from chainer_acvae.nn.operations import F, Kernels, Variable

LN_2_PI = 1.8378770664093453


class Bernoulli:
    """Two labels, or numbers in 0..1. A network gives a logit."""

    name, label, outputs_per_feature, bounds = "bernoulli", "Bernoulli", 1, (0, 1)
    one_hot = False

    def nll(self, x: Array, logits: Variable, as_published: bool = False) -> Variable:
        """softplus(l) − x·l. Published ELBOs round it in their own order, and must verify."""
        if as_published:
            return F.sum(F.log(F.exp(-abs(logits)) + 1) + (F.relu(logits) - logits * x))
        return F.bernoulli_nll(x, logits)

    def gradient(self, kernels: Kernels, x: Array, logits: Array, scale: np.floating) -> Array:
        return kernels.sigmoid_error(x, logits, scale)

    def scaling(self, mean: float, deviation: float, constant: float | None) -> dict[str, float]:
        return {"fill": mean}

    def point_estimate(self, logits: Array) -> Array:
        return 0.5 + 0.5 * array_module(logits).tanh(0.5 * logits)


class Gaussian:
    """Standardised numbers. A network gives [mean | raw], and the variance is e^raw + a floor."""

    name, label, outputs_per_feature, bounds = "gaussian", "Gaussian", 2, (-math.inf, math.inf)
    one_hot = False
    MIN_VARIANCE = 0.01  # or a column with one very common value has unbounded likelihood

    def nll(self, x: Array, outputs: Variable) -> Variable:
        mean, raw = F.split_axis(outputs, 2, axis=1)
        var, error = F.exp(raw) + self.MIN_VARIANCE, mean - x
        return 0.5 * F.sum(F.log(var) + error * error / var + LN_2_PI)

    def gradient(self, kernels: Kernels, x: Array, outputs: Array, scale: np.floating) -> Array:
        mean, raw = halves(outputs)
        excess = kernels.exp(raw)
        var, error = excess + self.MIN_VARIANCE, mean - x
        per_var = 0.5 * scale / var
        product = per_var * error
        by_var = per_var - per_var * (error * error) / var
        return side_by_side(product + product, excess * by_var)

    def scaling(self, mean: float, deviation: float, constant: float | None) -> dict[str, float]:
        """The deviation of a column that is `constant` is rounding error alone."""
        return {"mean": mean, "scale": deviation or 1.0} if constant is None else {"mean": constant}

    def point_estimate(self, outputs: Array) -> Array:
        return halves(outputs)[0]

    def score(self, x: Array, outputs: Array, statistics: Statistics) -> tuple[str, Array]:
        error = outputs[:, 0] - x[:, 0]
        return "squared_error", statistics.mean(error * error)

    def entropy(self, stored: np.ndarray, statistics: Statistics) -> float:
        """Of the Gaussian with these values' variance."""
        variance = max(statistics.variance(stored), np.finfo(float).tiny)
        return 0.5 * statistics.log(2 * math.pi * math.e * variance)


class Categorical:
    """Labels, stored by number and fed one-hot. A network gives a logit for each."""

    name, label, outputs_per_feature = "categorical", "categorical", 1
    one_hot = True

    def nll(self, one_hot: Array, logits: Variable) -> Variable:
        return -F.sum(F.log_softmax(logits) * one_hot)

    def gradient(self, kernels: Kernels, x: Array, logits: Array, scale: np.floating) -> Array:
        return kernels.exp(kernels.log_softmax(logits)) * scale - x * scale

    def point_estimate(self, logits: Array) -> Array:
        return logits.argmax(axis=1)[:, None].astype(logits.dtype)

    def score(self, one_hot: Array, logits: Array, statistics: Statistics) -> tuple[str, Array]:
        return "accuracy", statistics.mean(logits.argmax(axis=1) == one_hot.argmax(axis=1))

    def entropy(self, stored: np.ndarray, statistics: Statistics) -> float:
        return statistics.entropy(np.unique(stored, return_counts=True)[1] / len(stored))


Kind: TypeAlias = Bernoulli | Gaussian | Categorical
BERNOULLI, GAUSSIAN, CATEGORICAL = Bernoulli(), Gaussian(), Categorical()
KINDS: dict = {kind.name: kind for kind in (BERNOULLI, GAUSSIAN, CATEGORICAL)}  # in stored order
