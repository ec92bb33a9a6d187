"""Each formula of the model with its derivative.

A scalar term returns its value and then its gradient in each continuous argument. An operation
on arrays returns its value and a function that carries a gradient back through it. They are
methods so that a catalogued mistake can replace one without leaving a flag here.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Term = tuple[Array, ...]
Backward = Callable[[Array], Array]
PairBackward = Callable[[Array], tuple[Array, Array]]
Layout = Mapping[str, Any]  # {"bernoulli": 784, "gaussian": 0, "categorical": []}


def sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logits))


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def row_mean(values: Array, *gradients: Array) -> Term:
    """Sum over columns and average over rows: the reduction of every term."""
    rows = len(values)
    return values.sum() / rows, *(gradient / rows for gradient in gradients)


def divergence(mean: Array, ln_var: Array, other_mean: Array, other_ln_var: Array) -> Term:
    """KL(q || p) of univariate Gaussians, element by element, with its four derivatives."""
    ratio = np.exp(ln_var - other_ln_var)
    pull = (mean - other_mean) * np.exp(-other_ln_var)
    distance = (mean - other_mean) * pull
    value = (other_ln_var - ln_var + ratio + distance - 1) / 2
    return value, pull, (ratio - 1) / 2, -pull, (1 - ratio - distance) / 2


class Operations:
    variance_floor = 0.01
    beta1, beta2, epsilon = 0.9, 0.999, 1e-8

    def initialise(self, outputs: int, inputs: int, rng: np.random.Generator) -> Term:
        """LeCun normal weights and zero biases."""
        return rng.normal(0, inputs**-0.5, (outputs, inputs)), np.zeros(outputs)

    def activation(self, a: Array) -> tuple[Array, Backward]:
        h = np.tanh(a)
        return h, lambda d_h: d_h * (1 - h**2)

    def join(self, first: Array, *rest: Array) -> tuple[Array, Backward]:
        """Concatenate columns. Only the first part is ever a function of the weights."""
        return np.hstack([first, *rest]), lambda d_joined: d_joined[:, : first.shape[1]]

    def split(self, output: Array) -> tuple[Array, Array, Callable[[Array, Array], Array]]:
        """Read a network's output as [mean | ln_var]."""
        mean, ln_var = np.hsplit(output, 2)
        return mean, ln_var, lambda d_mean, d_ln_var: np.hstack([d_mean, d_ln_var])

    def tile(self, rows: Array, k: int) -> Array:
        return np.tile(rows, (k, 1))

    def sample(self, mean: Array, ln_var: Array, noise: Array) -> tuple[Array, PairBackward]:
        """Turn noise of shape (k, B, d) into codes of shape (k B, d)."""
        offset = np.exp(ln_var / 2) * noise

        def backward(d_z: Array) -> tuple[Array, Array]:
            d_z = d_z.reshape(noise.shape)
            return d_z.sum(axis=0), (d_z * offset).sum(axis=0) / 2

        return (mean + offset).reshape(-1, mean.shape[1]), backward

    def kl(self, mean: Array, ln_var: Array) -> Term:
        """KL(q || N(0, I))."""
        excess = np.expm1(ln_var)
        return row_mean((mean**2 + excess - ln_var) / 2, mean, excess / 2)

    def gaussian_kl(
        self, mean: Array, ln_var: Array, prior_mean: Array, prior_ln_var: Array
    ) -> Term:
        return row_mean(*divergence(mean, ln_var, prior_mean, prior_ln_var))

    def kl_matrix(self, mean: Array, ln_var: Array) -> Array:
        """KL(q_i || q_j) at [i, j]."""
        return divergence(mean[:, None], ln_var[:, None], mean, ln_var)[0].sum(axis=2)

    def pairwise_kl(self, mean: Array, ln_var: Array) -> Term:
        """The mean of `kl_matrix`. Each row counts once as q_i and once as q_j."""
        value, mean_i, ln_var_i, mean_j, ln_var_j = divergence(
            mean[:, None], ln_var[:, None], mean, ln_var
        )
        pairs = len(mean) ** 2
        return (
            value.sum() / pairs,
            (mean_i.sum(axis=1) + mean_j.sum(axis=0)) / pairs,
            (ln_var_i.sum(axis=1) + ln_var_j.sum(axis=0)) / pairs,
        )

    def bernoulli(self, logits: Array, x: Array) -> Term:
        return row_mean(np.logaddexp(0, logits) - x * logits, sigmoid(logits) - x)

    def gaussian(self, output: Array, x: Array) -> Term:
        mean, raw = np.hsplit(output, 2)
        variance = self.variance_floor + np.exp(raw)
        distance = (x - mean) ** 2 / variance
        d_raw = (1 - distance) / 2 * (np.exp(raw) / variance)
        value = (math.log(2 * math.pi) + np.log(variance) + distance) / 2
        return row_mean(value, np.hstack([(mean - x) / variance, d_raw]))

    def categorical(self, logits: Array, one_hot: Array) -> Term:
        log_p = log_softmax(logits)
        return row_mean(-one_hot * log_p, np.exp(log_p) * one_hot.sum(axis=1)[:, None] - one_hot)

    def nll(self, layout: Layout, output: Array, target: Array) -> Term:
        """The negative log-likelihood of a table: one term for each block of columns."""
        blocks = [
            (self.bernoulli, layout["bernoulli"], layout["bernoulli"]),
            (self.gaussian, 2 * layout["gaussian"], layout["gaussian"]),
            *((self.categorical, size, size) for size in layout["categorical"]),
        ]
        terms = []
        for likelihood, outputs, features in blocks:
            if features:
                terms.append(likelihood(output[:, :outputs], target[:, :features]))
                output, target = output[:, outputs:], target[:, features:]
        values, gradients = zip(*terms, strict=True)
        return np.sum(values), np.hstack(gradients)

    def bandwidth(self, latent: int) -> float:
        return 2 * latent

    def mmd(self, z: Array, s: Array) -> Term:
        """The biased MMD^2 between each group and the rest, averaged over the groups present."""
        contrasts = [
            member / member.sum() - ~member / (~member).sum()
            for member in (s > 0.5).T
            if member.any() and not member.all()
        ]
        weights = np.zeros((len(z), len(z)), z.dtype)
        for contrast in contrasts:
            weights += np.outer(contrast, contrast) / len(contrasts)
        gaps = z[:, None] - z
        bandwidth = self.bandwidth(z.shape[1])
        terms = weights * np.exp(-(gaps**2).sum(axis=2) / bandwidth)
        return terms.sum(), -4 / bandwidth * (terms[:, :, None] * gaps).sum(axis=1)

    def step_size(self, t: int, rate: float) -> float:
        return rate * math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)

    def adam_step(self, m: Array, v: Array, t: int, rate: float) -> Array:
        """What Chainer subtracts from a weight: epsilon meets the uncorrected second moment."""
        return self.step_size(t, rate) * m / (np.sqrt(v) + self.epsilon)

    def adam(self, weight: Array, gradient: Array, m: Array, v: Array, t: int, rate: float) -> Term:
        """The new m, v and weight after update number t, counted from 1."""
        m = m + (1 - self.beta1) * (gradient - m)
        v = v + (1 - self.beta2) * (gradient**2 - v)
        return m, v, weight - self.adam_step(m, v, t, rate)
