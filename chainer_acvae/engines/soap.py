"""SOAP (Vyas et al., 2024): Adam, along the principal axes of each matrix's gradients.

On small perceptrons it gets as far as Adam does in several times the steps, and it crosses a flat
start sooner.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from chainer_acvae.engines.kernels.cpu import adam

BETA1, BETA2, EPSILON = 0.95, 0.99, 1e-8
WARM_UP = 50  # steps, while the axes are still unsure
STEPS_PER_MOMENT, STEPS_PER_TURN, FIRST_TURNS = 4, 40, (0, 4, 8, 16)
LONGEST_SIDE = 512  # a longer one keeps its own axes, as finding others would cost too much


class _Matrix:
    """Side 0 is that of the inputs, and side 1 that of the outputs."""

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = weights
        self.m, self.v = np.zeros_like(weights), np.zeros_like(weights)
        sides = {side: n for side, n in enumerate(weights.shape) if n <= LONGEST_SIDE}
        self.moments = {side: np.zeros((n, n), weights.dtype) for side, n in sides.items()}
        self.axes: dict[int, np.ndarray] = {}

    def along_axes(self, matrix: np.ndarray) -> np.ndarray:
        for side, axes in self.axes.items():
            matrix = matrix @ axes if side else axes.T @ matrix
        return matrix

    def back(self, matrix: np.ndarray) -> np.ndarray:
        for side, axes in self.axes.items():
            matrix = matrix @ axes.T if side else axes @ matrix
        return matrix

    def observe(self, g: np.ndarray) -> None:
        for side, moment in self.moments.items():
            moment *= BETA2**STEPS_PER_MOMENT
            moment += g.T @ g if side else g @ g.T

    def turn(self) -> None:
        """One step of the power method, which keeps each axis near the one whose `v` it has."""
        m = self.back(self.m)
        for side, moment in self.moments.items():
            axes = self.axes.get(side)
            if axes is None:
                self.axes[side] = np.ascontiguousarray(np.linalg.eigh(moment)[1][:, ::-1])
                continue
            stretched = moment @ axes
            sizes = (axes * stretched).sum(axis=0)
            order = np.argsort(-sizes, kind="stable")
            self.v = self.v.take(order, axis=side)
            stretched += axes * (1e-6 * sizes.max() + 1e-30)  # an unused axis stays as it is
            self.axes[side] = linalg.qr(stretched[:, order], check_finite=False)[0]
        self.m = self.along_axes(m)


class Soap:
    """Updates `matrices` in place. They lose `decay` of themselves for each unit of the rate."""

    def __init__(self, matrices: Sequence[np.ndarray], decay: float = 0.0) -> None:
        self._matrices, self._decay, self._steps = list(map(_Matrix, matrices)), decay, 0

    def update(self, gradients: Sequence[np.ndarray], rate: float) -> None:
        step, self._steps = self._steps, self._steps + 1
        rate *= min(1, self._steps / WARM_UP)
        size = rate * (1 - BETA2**self._steps) ** 0.5 / (1 - BETA1**self._steps)
        for each, g in zip(self._matrices, gradients, strict=True):
            if step % STEPS_PER_MOMENT == 0:
                each.observe(g)
            if step % STEPS_PER_TURN == 0 or step in FIRST_TURNS:
                each.turn()
            change = np.zeros_like(g)
            constants = map(g.dtype.type, (size, 1 - BETA1, 1 - BETA2, EPSILON))
            adam(each.along_axes(g), *constants, change, each.m, each.v)
            each.weights *= 1 - rate * self._decay
            each.weights += each.back(change)
