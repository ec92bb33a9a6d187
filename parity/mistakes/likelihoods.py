"""Mistakes in the negative log-likelihoods."""

import math

import numpy as np

from parity.mistakes.mistake import Mistake, scaled
from parity.reference.operations import Array, Layout, Term, row_mean, sigmoid


class NllAveragedOverPixels(Mistake):
    """The reconstruction term is averaged over the pixels."""

    cure = "Sum over pixels: use reduction='sum' and divide by the number of rows."
    declaration = {"reduction": {"reconstruction": "mean"}}

    def bernoulli(self, logits: Array, x: Array) -> Term:
        return scaled(super().bernoulli(logits, x), 1 / x.shape[1])


class NllSummedOverRows(Mistake):
    """The reconstruction term is summed over the batch."""

    cure = "Divide by the number of rows, k B."
    declaration = {"reduction": {"reconstruction": "sum"}}

    def bernoulli(self, logits: Array, x: Array) -> Term:
        return scaled(super().bernoulli(logits, x), len(x))


class PixelsBinarised(Mistake):
    """The pixels are rounded to 0 or 1 in the likelihood."""

    cure = "Keep the grey levels."

    def bernoulli(self, logits: Array, x: Array) -> Term:
        return super().bernoulli(logits, np.round(x))


class SigmoidTwice(Mistake):
    """Probabilities are passed to a Bernoulli loss that expects logits."""

    cure = "Remove the sigmoid from the end of the decoder."
    inconsistent = True

    def bernoulli(self, logits: Array, x: Array) -> Term:
        p = sigmoid(logits)
        value, d_p = super().bernoulli(p, x)
        return value, d_p * p * (1 - p)


class ProbabilitiesClipped(Mistake):
    """The likelihood comes from probabilities clipped at 1e-7, as in Keras."""

    cure = "Compute it from logits: softplus(l) - x l."

    def bernoulli(self, logits: Array, x: Array) -> Term:
        p = np.clip(sigmoid(logits), 1e-7, 1 - 1e-7)
        value = -x * np.log(p) - (1 - x) * np.log(1 - p)
        return row_mean(value, (p - x) * (p == sigmoid(logits)))


class LogarithmClamped(Mistake):
    """This is PyTorch's BCELoss on probabilities, which clamps each logarithm at -100."""

    cure = "Use binary_cross_entropy_with_logits."

    def bernoulli(self, logits: Array, x: Array) -> Term:
        p = sigmoid(logits)
        value = -x * np.maximum(np.log(p), -100) - (1 - x) * np.maximum(np.log(1 - p), -100)
        slope = p * (1 - p)
        least = float(np.float32(1e-12))  # PyTorch's constant is a float32 in either precision
        return row_mean(value, (p - x) * slope / np.maximum(slope, least))


class SoftplusOverflows(Mistake):
    """exp(l) overflows in the Bernoulli likelihood."""

    cure = "softplus(l) = max(l, 0) + log1p(exp(-|l|))."

    def bernoulli(self, logits: Array, x: Array) -> Term:
        odds = np.exp(logits)
        return row_mean(np.log1p(odds) - x * logits, odds / (1 + odds) - x)


class SoftmaxTwice(Mistake):
    """Probabilities are passed to a cross-entropy that expects logits."""

    cure = "Remove the softmax from the end of the network."
    inconsistent = True

    def categorical(self, logits: Array, one_hot: Array) -> Term:
        p = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        value, d_p = super().categorical(p, one_hot)
        return value, p * (d_p - (d_p * p).sum(axis=1, keepdims=True))


class SoftmaxOverflows(Mistake):
    """exp overflows in the softmax."""

    cure = "Subtract each row's largest logit first, or use log_softmax."

    def categorical(self, logits: Array, one_hot: Array) -> Term:
        p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        return row_mean(-one_hot * np.log(p), p - one_hot)


class CrossEntropyAveragedOverClasses(Mistake):
    """The cross-entropy is averaged over the classes."""

    cure = "Sum one_hot * log_softmax over classes, and average over rows only."

    def categorical(self, logits: Array, one_hot: Array) -> Term:
        return scaled(super().categorical(logits, one_hot), 1 / logits.shape[1])


class OneSoftmaxForAllGroups(Mistake):
    """One softmax spans all the categorical columns."""

    cure = "Give each one-hot group its own softmax."

    def nll(self, layout: Layout, output: Array, target: Array) -> Term:
        return super().nll({**layout, "categorical": [sum(layout["categorical"])]}, output, target)


class NoVarianceFloor(Mistake):
    """The Gaussian likelihood's variance is exp(raw), with no floor."""

    cure = "var = 0.01 + exp(raw)."
    variance_floor = 0.0


class GaussianConstantDropped(Mistake):
    """The Gaussian likelihood lacks its constant, as PyTorch's GaussianNLLLoss does by default."""

    cure = "Add ln(2 pi) / 2 for each column: full=True in PyTorch."

    def gaussian(self, output: Array, x: Array) -> Term:
        value, gradient = super().gaussian(output, x)
        return value - x.shape[1] * math.log(2 * math.pi) / 2, gradient


class ReconstructionUnweighted(Mistake):
    """The invariant VAE's likelihood has weight 1."""

    cure = "Weight it by 1 + lambda."

    def reconstruction_weight(self) -> float:
        return 1
