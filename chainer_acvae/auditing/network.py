"""A ReLU network with optional batch normalisation, and its losses, differentiated by hand.

At these sizes Chainer's graph costs several times more than the arithmetic, and an audit trains
some twenty networks. The tests hold this one to the same network in Chainer's own functions.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

EPSILON, DECAY = 2e-5, 0.9  # those of Chainer's BatchNormalization


class Network:
    """Each layer has a matrix, a scale (unused without normalisation) and a shift.

    They are views of the one vector `weights`, so that Adam is called once in a step.
    """

    def __init__(
        self, sizes: Sequence[int], batch_norm: bool, rng: np.random.Generator, dtype: str
    ) -> None:
        self.batch_norm = batch_norm
        shapes = [(fan_in + 2, fan_out) for fan_in, fan_out in itertools.pairwise(sizes)]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        self.weights, self.gradient = np.zeros((2, ends[-1]), dtype)

        def views(vector: np.ndarray) -> list[tuple[np.ndarray, ...]]:
            blocks = map(np.reshape, np.split(vector, ends[:-1]), shapes)
            return [(block[:-2], block[-2], block[-1]) for block in blocks]

        self.layers, self.layer_gradients = views(self.weights), views(self.gradient)
        for matrix, scale, _ in self.layers:
            matrix[:] = rng.standard_normal(matrix.shape) / math.sqrt(len(matrix))
            scale[:] = 1
        # Each hidden layer's running mean and variance.
        self.moments = [np.repeat([[0], [1]], size, axis=1).astype(dtype) for size in sizes[1:-1]]

    def infer(self, h: np.ndarray) -> np.ndarray:
        for (matrix, scale, shift), (mean, variance) in zip(
            self.layers, self.moments, strict=False
        ):
            h = h @ matrix
            if self.batch_norm:
                h -= mean
                h *= scale / np.sqrt(variance + EPSILON)
            h += shift
            np.maximum(h, 0, out=h)
        matrix, _, shift = self.layers[-1]
        return h @ matrix + shift

    def forward(self, h: np.ndarray) -> np.ndarray:
        """Outputs on a training batch. Moves the running moments, and prepares `backward`."""
        rows = len(h)
        self._ones = np.ones(rows, h.dtype)  # BLAS sums columns faster than NumPy does
        self._inputs, self._normalised = [h], []
        for (matrix, scale, shift), moments in zip(self.layers, self.moments, strict=False):
            h = h @ matrix
            if self.batch_norm:
                mean = self._ones @ h / rows
                h -= mean
                variance = self._ones @ (h * h) / rows
                moments += (1 - DECAY) * (np.array([mean, variance * rows / (rows - 1)]) - moments)
                inverse_sd = (variance + EPSILON) ** -0.5
                self._normalised.append((h, inverse_sd))
                h = h * (scale * inverse_sd)
            h += shift
            h *= h > 0
            self._inputs.append(h)
        matrix, _, shift = self.layers[-1]
        return h @ matrix + shift

    def backward(self, g: np.ndarray) -> None:
        """Fills `gradient`, given the loss's gradient with respect to the last outputs."""
        for number in reversed(range(len(self.layers))):
            (matrix, scale, _), inputs = self.layers[number], self._inputs[number]
            matrix_gradient, scale_gradient, shift_gradient = self.layer_gradients[number]
            shift_gradient[:] = self._ones @ g
            if number < len(self._normalised):
                centred, inverse_sd = self._normalised[number]
                scale_gradient[:] = self._ones @ (g * centred) * inverse_sd
                g -= centred * (scale_gradient * inverse_sd / len(g))
                g -= shift_gradient / len(g)
                g *= scale * inverse_sd
            np.matmul(inputs.T, g, out=matrix_gradient)
            if number:
                g = g @ matrix.T
                g *= inputs > 0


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
