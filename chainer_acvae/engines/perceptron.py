"""A SiLU perceptron, differentiated by hand, for the patient adversary and for the flow.

At these sizes Chainer's graph costs more than the arithmetic. The tests hold it to Chainer's.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from chainer_acvae.engines.kernels.silu import silu

ROWS_AT_ONCE = 512  # whose hidden units stay in the cache


class Perceptron:
    """Each layer is a matrix of (inputs + 1, outputs), whose last row is the bias."""

    def __init__(self, layers: Sequence[np.ndarray]) -> None:
        self.layers = list(layers)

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
        return np.concatenate([self.forward(part.astype(self.layers[0].dtype)) for part in parts])

    def forward(self, h: np.ndarray) -> np.ndarray:
        """Also prepares `backward`."""
        self._inputs, self._slopes = [h], []
        for layer in self.layers[:-1]:
            h = h @ layer[:-1]
            self._slopes.append(silu(h, layer[-1]))
            self._inputs.append(h)
        return h @ self.layers[-1][:-1] + self.layers[-1][-1]

    def backward(self, g: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """From the gradient at the outputs, those of the layers and that at the inputs."""
        ones = np.ones(len(g), g.dtype)  # BLAS sums columns faster than NumPy does
        gradients = [np.empty_like(layer) for layer in self.layers]
        for layer, gradient in zip(self.layers[::-1], gradients[::-1], strict=True):
            np.matmul(self._inputs.pop().T, g, out=gradient[:-1])
            np.matmul(ones, g, out=gradient[-1])
            g = g @ layer[:-1].T
            if self._slopes:
                g *= self._slopes.pop()
        return gradients, g
