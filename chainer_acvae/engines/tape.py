"""A short tape of whole networks and losses, on bare arrays, in place of Chainer's graph."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_acvae.core import Array, chainer, halves, side_by_side
from chainer_acvae.engines.adam import AdamStep, plain_adam_step
from chainer_acvae.engines.gradients import GRADIENTS
from chainer_acvae.engines.kernel_functions import ChainersFunctions, KernelFunctions
from chainer_acvae.engines.kernels.fused import FusedKernels
from chainer_acvae.engines.kernels.portable.formulas import Formula
from chainer_acvae.nn import MLP, Kernels, Operation, Variable, losses, using_engine

ON_THE_HOST = ChainersFunctions(FusedKernels(np))


class Node:
    """A value on the tape. It knows its inputs, and how to hand its gradient to them."""

    _numbers = itertools.count()

    def __init__(
        self, value: Array, inputs: Sequence["Node | Array"], backward: Callable[[Array], list]
    ) -> None:
        """`backward` turns this value's gradient into one for each input."""
        self._value, self.inputs, self.backward = value, inputs, backward
        self.number = next(self._numbers)

    @property
    def array(self) -> Array:
        return self._value

    def history(self) -> list["Node"]:
        """This node and all that it was computed from, the latest first."""
        found = [self]
        for node in found:
            found.extend(n for n in node.inputs if isinstance(n, Node) and n not in found)
        return sorted(found, key=operator.attrgetter("number"), reverse=True)


class Term(Node):
    """A loss. Its gradient does not need its value, so that is computed only when it is read."""

    @property
    def array(self) -> Array:
        return self._value()

    def __mul__(self, weight: float) -> "Term":
        return Term(lambda: weight * self.array, [self], lambda gradient: [weight * gradient])

    def __add__(self, other: "Term") -> "Term":
        return Term(lambda: self.array + other.array, [self, other], lambda g: [g, g])

    def __sub__(self, other: "Term") -> "Term":
        return self + -other

    def __neg__(self) -> "Term":
        return self * -1.0

    __rmul__ = __mul__


class Tape:
    """In a loss, each network that learns must be used once: it moves as the gradient passes."""

    def __init__(self, kernels: Kernels) -> None:
        self.kernels, self.name = kernels, kernels.engine
        self._learning: list[MLP] = []  # the networks of the player whose turn it is
        self._step: AdamStep = ()
        # Each network's last pass. The adversary sees the same codes twice in a step.
        self._passes: dict[MLP, tuple[list[Array], list[Array]]] = {}

    def apply(self, operation: Operation, *inputs: Any, **constants: Any) -> Node:
        if operation is MLP.__call__:
            return self._perceptron(*inputs)
        arrays = _arrays(inputs)
        if operation is losses.sample:
            return self._sample(inputs, *arrays, **constants)
        if operation is losses.scale_gradient:
            return Node(arrays[0], inputs, lambda gradient: [constants["factor"] * gradient])
        value = functools.partial(self._value, operation.__wrapped__, arrays, constants)
        gradients = GRADIENTS[operation]
        return Term(value, inputs, lambda g: gradients(self.kernels, g, *arrays, **constants))

    def _value(self, loss: Callable, arrays: list[Array], constants: dict[str, object]) -> Array:
        if isinstance(arrays[0], np.ndarray):
            return np.asarray(_value_by(ON_THE_HOST, loss, arrays, constants))
        with using_engine(None), chainer.no_backprop_mode():
            return loss(*map(Variable, arrays), **constants).array

    def minimize(self, optimizer: chainer.Optimizer, loss: Node) -> None:
        self._learning = list(optimizer.target.children())
        self._step = plain_adam_step(optimizer, self._learning, self.kernels)
        gradients = {loss: self._learning[0].l1.W.raw_array.dtype.type(1)}
        for node in loss.history():
            parts = node.backward(gradients.pop(node))
            for source, part in zip(node.inputs[::-1], parts[::-1], strict=True):
                if isinstance(source, Node):
                    gradients[source] = part + gradients[source] if source in gradients else part

    def _perceptron(self, network: MLP, *inputs: Node | Array) -> Node:
        kernels, arrays, layers = self.kernels, _arrays(inputs), network.layers
        seen, activations = self._passes.get(network, ([], []))
        if list(map(id, seen)) != list(map(id, arrays)):
            activations = [side_by_side(*arrays)]
            for layer in layers:
                activations.append(kernels.linear(activations[-1], layer, layer is not layers[-1]))
            if chainer.config.enable_backprop:
                self._passes[network] = arrays, activations
        has_source = any(isinstance(each, Node) for each in inputs)

        def backward(gradient: Array) -> list[Array]:
            learns = network in self._learning
            if learns:
                self._passes.pop(network, None)
            for depth in reversed(range(len(layers))):
                x, layer, above = activations[depth], layers[depth], gradient
                if depth or has_source:
                    gradient = kernels.linear_backward(above, layer, x if depth else None)
                if learns:
                    kernels.learn(x, layer, above, self._step)
            parts = []
            for array in arrays:
                parts.append(gradient[:, : array.shape[1]])
                gradient = gradient[:, array.shape[1] :]
            return parts

        return Node(activations[-1], inputs, backward)

    def _sample(self, inputs: tuple[Node, ...], posterior: Array, noise: Array) -> Node:
        kernels, (mean, ln_var) = self.kernels, halves(posterior)
        deviation = kernels.exp(0.5 * ln_var)

        def backward(gradient: Array) -> list[Array]:
            gradient = gradient.reshape(noise.shape)
            by_ln_var = 0.5 * (deviation * kernels.sum(gradient * noise, axis=0))
            return [side_by_side(kernels.sum(gradient, axis=0), by_ln_var)]

        return Node((mean + deviation * noise).reshape(-1, noise.shape[-1]), inputs, backward)


class PortableTape(Tape):
    """The losses' values are computed by the kernels too, not by Chainer."""

    def _value(self, loss: Callable, arrays: list[Array], constants: dict[str, object]) -> Array:
        return _value_by(KernelFunctions(self.kernels), loss, arrays, constants)


class FusedRecordingTape(Tape):
    """A loss's value is computed from what the last replay has left in the loss's inputs."""

    def _value(self, loss: Callable, arrays: list[Array], constants: dict[str, object]) -> Array:
        def left(value: object) -> object:
            return np.ascontiguousarray(value.detail) if isinstance(value, Formula) else value

        given = {name: left(value) for name, value in constants.items()}
        return super()._value(loss, list(map(left, arrays)), given)


def _value_by(
    functions: KernelFunctions, loss: Callable, arrays: list[Array], constants: dict[str, object]
) -> Array:
    with using_engine(None), chainer.using_config("acvae_functions", functions):
        return loss(*arrays, **constants)


def _arrays(inputs: tuple[Node | Array, ...]) -> list[Array]:
    return [item.array if isinstance(item, Node) else item for item in inputs]
