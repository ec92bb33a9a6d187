"""Mistakes in the optimiser."""

import numpy as np

from parity.mistakes.mistake import Mistake
from parity.reference.operations import Array


class TorchAdam(Mistake):
    """This is PyTorch's Adam, and optax's: epsilon is added after the bias correction."""

    cure = "Before update t, set eps = 1e-8 / sqrt(1 - 0.999 ** t)."
    declaration = {"optimiser": "torch_adam"}

    def adam_step(self, m: Array, v: Array, t: int, rate: float) -> Array:
        return rate * m / (1 - self.beta1**t) / (np.sqrt(v / (1 - self.beta2**t)) + self.epsilon)


class EpsilonUnderRoot(Mistake):
    """Adam's epsilon is inside the square root."""

    cure = "Divide by sqrt(v) + epsilon."

    def adam_step(self, m: Array, v: Array, t: int, rate: float) -> Array:
        return self.step_size(t, rate) * m / np.sqrt(v + self.epsilon)


class NoBiasCorrection(Mistake):
    """Adam has no bias correction."""

    cure = "Multiply the step by sqrt(1 - 0.999 ** t) / (1 - 0.9 ** t)."

    def adam_step(self, m: Array, v: Array, t: int, rate: float) -> Array:
        return rate * m / (np.sqrt(v) + self.epsilon)


class StepCountLost(Mistake):
    """Adam's step count starts again from zero on resuming."""

    cure = "Save and restore t with the moments."
    inconsistent = True

    def earlier_updates(self) -> int:
        return 0


class MomentsLost(Mistake):
    """Adam's moments start again from zero on resuming."""

    cure = "Save and restore m and v with the weights."
    inconsistent = True

    def earlier_moments(self, name: str) -> tuple[Array, Array]:
        return self.zeros(name), self.zeros(name)


class OptimiserNotRestored(Mistake):
    """Adam starts afresh on resuming: only the weights were restored."""

    cure = "Save and restore t, m and v with the weights."

    def earlier_updates(self) -> int:
        return 0

    def earlier_moments(self, name: str) -> tuple[Array, Array]:
        return self.zeros(name), self.zeros(name)


class MomentsNotCarried(Mistake):
    """Adam's new moments are dropped after each step."""

    cure = "Pass the updated m and v on to the next step."
    inconsistent = True

    def update(self, optimiser: str, names: list[str]) -> None:
        super().update(optimiser, names)
        self.moments = {}


class GradientsAccumulate(Mistake):
    """The main gradients add up from step to step."""

    cure = "Clear them before each backward pass."
    inconsistent = True

    def clear_gradients(self, optimiser: str) -> None:
        if optimiser == "adversary":
            for name in self.parameters(optimiser):
                self.gradients.pop(name, None)
