"""Other forms of a loss's terms, which a live loss may have and a case's settings rule out."""

import numpy as np

from parity.mistakes.mistake import Mistake
from parity.reference.operations import Array, Term, log_softmax, row_mean


class SampledKl(Mistake):
    """The KL is estimated from the sample, as log q(z) - log p(z)."""

    cure, declaration = "Use the closed form.", {"kl": "sampled"}

    def kl(self, mean: Array, ln_var: Array) -> Term:
        noise = self.inputs["noise"]
        offset = np.exp(ln_var / 2) * noise
        z = mean + offset
        parts = (z**2 - noise**2 - ln_var) / 2, z, (z * offset - 1) / 2
        return row_mean(*(part.mean(axis=0) for part in parts))


class EntropyCensoring(Mistake):
    """The encoder maximises the entropy of the adversary's guess."""

    cure, declaration = "Maximise its cross-entropy with the labels.", {"censoring": "entropy"}

    def categorical(self, logits: Array, one_hot: Array) -> Term:
        log_p = log_softmax(logits)
        parts = -np.exp(log_p) * log_p
        return row_mean(parts, parts - np.exp(log_p) * parts.sum(axis=1, keepdims=True))


class UniformCensoring(Mistake):
    """The encoder minimises the adversary's cross-entropy with a uniform target."""

    cure, declaration = EntropyCensoring.cure, {"censoring": "uniform"}

    def categorical(self, logits: Array, one_hot: Array) -> Term:
        return super().categorical(logits, np.full_like(one_hot, -1 / one_hot.shape[1]))


class LogSoftmaxForgotten(Mistake):
    """Logits are passed to a loss that expects log-probabilities, such as nll_loss."""

    cure, inconsistent = "Use cross_entropy, or end the network with a log_softmax.", True

    def categorical(self, logits: Array, one_hot: Array) -> Term:
        return row_mean(-one_hot * logits, -one_hot)


class SignedTarget(Mistake):
    """The decoder's output is compared with 2 x - 1."""

    cure, declaration = "Compare it with x.", {"signed_x": True}

    def bernoulli(self, logits: Array, x: Array) -> Term:
        return super().bernoulli(logits, 2 * x - 1)


class GaussianLikelihood(Mistake):
    """The likelihood is Gaussian, with variance 0.01 + exp(raw)."""

    cure, declaration = "Use the Bernoulli likelihood.", {"likelihood": "gaussian"}


class GaussianWithoutFloor(Mistake):
    """The likelihood is Gaussian, with a log-variance for each column."""

    cure, declaration = GaussianLikelihood.cure, {"likelihood": "gaussian_without_floor"}
    variance_floor = 0.0
