"""Multi-layer perceptrons, whose passes leave every intermediate in a trace."""

from collections.abc import Callable

import numpy as np

from parity.reference.architecture import Settings
from parity.reference.operations import Array, Backward, Layout, Operations, Tensors


def select(tensors: Tensors, prefix: str) -> Tensors:
    """The tensors under a prefix, by the rest of their names."""
    return {
        name.removeprefix(prefix): value
        for name, value in tensors.items()
        if name.startswith(prefix)
    }


class Networks(Operations):
    def __init__(self, settings: Settings, inputs: Tensors) -> None:
        self.settings = settings
        self.inputs = inputs
        self.weights = select(inputs, "weight/")
        self.gradients: Tensors = {}
        self.trace: Tensors = {}
        self.scope = ""

    def keep(self, name: str, value: Array) -> Array:
        self.trace[self.scope + name] = value
        return value

    def accumulate(self, name: str, gradient: Array) -> None:
        self.gradients[name] = self.gradients.get(name, 0) + gradient

    def linear(self, name: str, x: Array) -> tuple[Array, Backward]:
        weight, bias = self.weights[f"{name}/W"], self.weights[f"{name}/b"]

        def backward(d_y: Array) -> Array:
            self.accumulate(f"{name}/W", d_y.T @ x)
            self.accumulate(f"{name}/b", d_y.sum(axis=0))
            return d_y @ weight

        return x @ weight.T + bias, backward

    def network(self, name: str, *parts: Array) -> tuple[Array, Backward]:
        """Run an MLP. Going backward adds to its weights' gradients and gives the first part's."""
        h, back = self.join(*parts)
        h, backwards = self.keep(f"{name}/input", h), [back]
        depth = len(select(self.weights, f"{name}/")) // 2
        for number in range(1, depth + 1):
            h, back = self.linear(f"{name}/l{number}", h)
            h, backwards = self.keep(f"{name}/l{number}", h), [back, *backwards]
            if number < depth:
                h, back = self.activation(h)
                h, backwards = self.keep(f"{name}/h{number}", h), [back, *backwards]

        def backward(gradient: Array) -> Array:
            for back in backwards:
                gradient = back(gradient)
            return gradient

        return h, backward

    def score(
        self, name: str, layout: Layout, target: Array, *parts: Array
    ) -> tuple[Array, Callable[[float], Array]]:
        """A network's NLL of a target. Going backward takes that term's weight in the loss."""
        output, backward = self.network(name, *parts)
        value, d_output = self.nll(layout, output, target)
        return self.keep(f"{name}/nll", value), lambda weight: backward(weight * d_output)

    def zeros(self, name: str) -> Array:
        return np.zeros_like(self.weights[name])
