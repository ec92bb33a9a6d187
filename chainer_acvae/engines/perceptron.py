"""A perceptron and its losses, differentiated by hand, for the audit's adversaries and the flow.

At these sizes Chainer's graph costs more than the arithmetic. The tests hold it to Chainer's.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from chainer_acvae.engines.kernels.silu import silu

ROWS_AT_ONCE = 512  # whose hidden units stay in the cache
EPSILON, DECAY = 2e-5, 0.9  # those of Chainer's BatchNormalization


def _sums(rows: np.ndarray) -> np.ndarray:
    return np.ones(len(rows), rows.dtype) @ rows  # BLAS sums columns faster than NumPy does


class Silu:
    """What follows a hidden layer's product. `own` are the layer's rows after its weights."""

    def forward(self, h: np.ndarray, own: np.ndarray, training: bool) -> np.ndarray:
        self._slope = silu(h, own[-1])
        return h

    def backward(self, g: np.ndarray, own: np.ndarray) -> None:
        """Takes `g` back to the product, in place, and fills `own` with those rows' gradients."""
        g *= self._slope
        own[-1] = _sums(g)


class Relu(Silu):
    def forward(self, h: np.ndarray, own: np.ndarray, training: bool) -> np.ndarray:
        h += own[-1]
        self._slope = h > 0
        return np.multiply(h, self._slope, out=h)


class NormalisedRelu(Relu):
    """Batch normalisation comes first. Its layer has a row of scales before the bias."""

    moments = np.array([[0], [1]], "float32")  # the running mean and variance

    def forward(self, h: np.ndarray, own: np.ndarray, training: bool) -> np.ndarray:
        (mean, variance), rows = self.moments, len(h)
        if training:
            mean = _sums(h) / rows
        h -= mean
        if training:
            variance = _sums(h * h) / rows
            seen = np.array([mean, variance * rows / (rows - 1)])
            self.moments = self.moments + (1 - DECAY) * (seen - self.moments)
        self._centred, self._inverse_sd, self._scale = h, (variance + EPSILON) ** -0.5, own[0]
        return super().forward(h * (own[0] * self._inverse_sd), own, training)

    def backward(self, g: np.ndarray, own: np.ndarray) -> None:
        super().backward(g, own)
        own[0] = _sums(g * self._centred) * self._inverse_sd
        g -= self._centred * (own[0] * self._inverse_sd / len(g))
        g -= own[-1] / len(g)
        g *= self._scale * self._inverse_sd


class Perceptron:
    """Each layer is a matrix of (inputs + 1, outputs), whose last row is the bias."""

    def __init__(self, layers: Sequence[np.ndarray], units: type[Silu] = Silu) -> None:
        self.layers, self.units = list(layers), [units() for _ in layers[1:]]

    @classmethod
    def drawn(cls, sizes: Sequence[int], rng: np.random.Generator, dtype: str) -> "Perceptron":
        """Its outputs begin at zero."""
        layers = [np.zeros((a + 1, b), dtype) for a, b in itertools.pairwise(sizes)]
        for layer in layers[:-1]:
            layer[:-1] = rng.standard_normal(layer[:-1].shape) / math.sqrt(len(layer) - 1)
        return cls(layers)

    def infer(self, rows: np.ndarray) -> np.ndarray:
        """The outputs for any number of rows, computed in the weights' precision."""
        parts = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
        dtype = self.layers[0].dtype
        return np.concatenate([self.forward(part.astype(dtype), False) for part in parts])

    def forward(self, h: np.ndarray, training: bool = True) -> np.ndarray:
        """Also prepares `backward`."""
        self._inputs = [h]
        for layer, units in zip(self.layers, self.units, strict=False):
            width = h.shape[1]
            self._inputs.append(h := units.forward(h @ layer[:width], layer[width:], training))
        return h @ self.layers[-1][:-1] + self.layers[-1][-1]

    def backward(self, g: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """From the gradient at the outputs, those of the layers and that at the inputs."""
        gradients = [np.empty_like(layer) for layer in self.layers]
        gradients[-1][-1] = _sums(g)
        for number, inputs in reversed(list(enumerate(self._inputs))):
            width = inputs.shape[1]
            if number < len(self.units):
                self.units[number].backward(g, gradients[number][width:])
            np.matmul(inputs.T, g, out=gradients[number][:width])
            g = g @ self.layers[number][:width].T
        return gradients, g


def loss_and_gradient(
    outputs: np.ndarray, c: np.ndarray, absolute: bool
) -> tuple[float, np.ndarray]:
    """Mean absolute error, or log loss, which for one output is the mean squared error."""
    rows, classes = outputs.shape
    if classes == 1:
        errors = outputs - c[:, None].astype(outputs.dtype)
        if absolute:
            return float(abs(errors).mean()), np.sign(errors) / rows
        return float((errors**2).mean()), 2 * errors / rows
    logits = np.ascontiguousarray(outputs.T)  # NumPy is slow to reduce along short rows
    logits -= logits.max(axis=0)
    q = np.exp(logits)
    total, right = q.sum(axis=0), (c, np.arange(rows))
    q /= total
    q_right = q[right]
    q[right] -= 1
    if absolute:  # between the probabilities and the one-hot c, a row's errors sum to 2(1 − q(c))
        return 2 * float((1 - q_right).mean()) / classes, (q * q_right * (2 / q.size)).T
    return float((np.log(total) - logits[right]).mean()), (q / rows).T
