"""Mistakes in how networks are initialised and wired."""

import numpy as np

from parity.mistakes.mistake import Mistake
from parity.reference.operations import Array, Backward, Term


class TorchInitialisation(Mistake):
    """This is PyTorch's initialisation: uniform weights within 1/sqrt(fan_in), random biases."""

    cure = "Use nn.init.normal_(weight, std=fan_in ** -0.5) and nn.init.zeros_(bias)."

    def initialise(self, outputs: int, inputs: int, rng: np.random.Generator) -> Term:
        limit = inputs**-0.5
        return rng.uniform(-limit, limit, (outputs, inputs)), rng.uniform(-limit, limit, outputs)


class GlorotInitialisation(Mistake):
    """This is Keras's initialisation: Glorot uniform."""

    cure = "Draw weights from an untruncated normal of variance 1/fan_in."

    def initialise(self, outputs: int, inputs: int, rng: np.random.Generator) -> Term:
        limit = (6 / (inputs + outputs)) ** 0.5
        return rng.uniform(-limit, limit, (outputs, inputs)), np.zeros(outputs)


class HeInitialisation(Mistake):
    """This is He normal initialisation, of variance 2/fan_in."""

    cure = "Draw weights with variance 1/fan_in."

    def initialise(self, outputs: int, inputs: int, rng: np.random.Generator) -> Term:
        weight, bias = super().initialise(outputs, inputs, rng)
        return 2**0.5 * weight, bias


class TruncatedInitialisation(Mistake):
    """This is the lecun_normal of JAX, Flax and Keras, which is cut off at two deviations."""

    cure = "Draw from an untruncated normal: variance_scaling(1, 'fan_in', 'normal') in JAX."

    def initialise(self, outputs: int, inputs: int, rng: np.random.Generator) -> Term:
        draws = rng.normal(size=2 * outputs * inputs)
        kept = draws[np.abs(draws) < 2][: outputs * inputs].reshape(outputs, inputs)
        return kept / kept.std() * inputs**-0.5, np.zeros(outputs)


class Relu(Mistake):
    """The hidden units are ReLU."""

    cure = "Use tanh."
    declaration = {"activation": "relu"}

    def activation(self, a: Array) -> tuple[Array, Backward]:
        return np.maximum(a, 0), lambda d_h: d_h * (a > 0)


class BiasForgotten(Mistake):
    """The biases are never loaded, or never added."""

    cure = "Load b beside each W, and compute x W^T + b."

    def run(self) -> dict[str, Array]:
        self.weights |= {name: self.zeros(name) for name in self.weights if name.endswith("/b")}
        return super().run()


def misread_linear(model: Mistake, name: str, x: Array) -> tuple[Array, Backward]:
    """A linear layer that takes the numbers of W, in their order, for (inputs, outputs)."""
    weight = model.weights[f"{name}/W"]
    kernel = weight.reshape(weight.shape[::-1])

    def backward(d_y: Array) -> Array:
        model.accumulate(f"{name}/W", (x.T @ d_y).reshape(weight.shape))
        model.accumulate(f"{name}/b", d_y.sum(axis=0))
        return d_y @ kernel.T

    return x @ kernel + model.weights[f"{name}/b"], backward


class WeightsReshaped(Mistake):
    """W is reshaped to (inputs, outputs), not transposed, or is read column by column."""

    cure = "W is stored row by row as (outputs, inputs): compute x W^T."

    def linear(self, name: str, x: Array) -> tuple[Array, Backward]:
        return misread_linear(self, name, x)


class SquareWeightsTransposed(Mistake):
    """A square W is used as (inputs, outputs), which its shape does not give away."""

    cure = "Every W is (outputs, inputs): compute x W^T."

    def linear(self, name: str, x: Array) -> tuple[Array, Backward]:
        outputs, inputs = self.weights[f"{name}/W"].shape
        return misread_linear(self, name, x) if outputs == inputs else super().linear(name, x)


class NuisanceFirst(Mistake):
    """The nuisance comes first in a concatenation."""

    cure = "Concatenate [x, s] and [z, s], in that order."

    def join(self, first: Array, *rest: Array) -> tuple[Array, Backward]:
        return np.hstack([*rest, first]), lambda d_joined: d_joined[:, -first.shape[1] :]


class RowsRepeated(Mistake):
    """Each row of x and s is repeated k times in place, so rows meet other rows' codes."""

    cure = "Tile the whole batch (np.tile, Tensor.repeat), not np.repeat or repeat_interleave."
    inconsistent = True

    def tile(self, rows: Array, k: int) -> Array:
        return np.repeat(rows, k, axis=0)
