"""A short tape of whole networks and losses, on bare arrays, in place of Chainer's graph."""

import functools
from typing import Any

from chainer_acvae.core import AcvaeError, Array, chainer, halves, side_by_side
from chainer_acvae.engines.functions import KernelFunctions
from chainer_acvae.engines.gradients import GRADIENTS
from chainer_acvae.engines.nodes import Declined, Node, Term
from chainer_acvae.engines.optimizers import plain_adam_step
from chainer_acvae.nn import MLP, Kernels, Variable, losses, using_engine


class Tape:
    def __init__(self, kernels: Kernels) -> None:
        self.kernels, self.name = kernels, kernels.engine
        self._unvisited: list[MLP] = []  # the networks of the player whose turn it is
        self._learning: list[MLP] = []
        self._step: tuple[Any, ...] = ()
        # Each network's last pass. The adversary sees the same codes twice in a step.
        self._passes: dict[MLP, tuple[list[Array], list[Array]]] = {}

    def apply(self, operation: Any, *inputs: Any, **constants: Any) -> Node:
        if operation is MLP.__call__:
            return self._perceptron(*inputs)
        arrays = _arrays(inputs)
        if operation is losses.sample:
            return self._sample(inputs, *arrays, **constants)
        if operation is losses.scale_gradient:
            return Node(arrays[0], inputs, lambda gradient: [constants["factor"] * gradient])
        if operation not in GRADIENTS:
            raise Declined(f"{operation.__name__} has no entry in engines/gradients.py")

        value = functools.partial(self._value, operation.__wrapped__, arrays, constants)
        gradients = GRADIENTS[operation]
        return Term(value, inputs, lambda g: gradients(self.kernels, g, *arrays, **constants))

    def _value(self, loss: Any, arrays: list[Array], constants: dict[str, Any]) -> Array:
        with using_engine(None), chainer.no_backprop_mode():
            return loss(*map(Variable, arrays), **constants).array

    def minimize(self, optimizer: Any, loss: Node) -> None:
        """Plain Adam moves each layer as its gradient is found; any other is left to Chainer."""
        self._learning = list(optimizer.target.children())
        self._unvisited = self._learning[:]
        self._step = self._adam_step(optimizer)
        gradients = {loss: self._learning[0].l1.W.raw_array.dtype.type(1)}
        for node in loss.history():
            parts = node.backward(gradients.pop(node))
            for source, part in zip(node.inputs[::-1], parts[::-1], strict=True):
                if not isinstance(source, Node):
                    continue
                if source in gradients and isinstance(source, Term):
                    raise Declined("a loss holds one term twice")
                gradients[source] = part + gradients[source] if source in gradients else part
        if self._unvisited:
            raise Declined("an optimiser holds a network that its loss does not use")
        if not self._step:
            optimizer.update()

    def _adam_step(self, optimizer: Any) -> tuple[Any, ...]:
        return plain_adam_step(optimizer, self._learning, self.kernels)

    def _perceptron(self, network: MLP, *inputs: Node | Array) -> Node:
        kernels, arrays, layers = self.kernels, _arrays(inputs), network.layers
        seen, activations = self._passes.get(network, ([], []))
        if list(map(id, seen)) != list(map(id, arrays)):
            activations = [side_by_side(*arrays)]
            for layer in layers:
                activations.append(kernels.linear(activations[-1], layer, layer is not layers[-1]))
            if chainer.config.enable_backprop:
                self._passes[network] = arrays, activations
        has_source = Node in map(type, inputs)

        def backward(gradient: Array) -> list[Array]:
            if learns := network in self._learning:
                if network not in self._unvisited:
                    raise Declined("a loss uses one of its own networks twice")
                self._unvisited.remove(network)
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

    def minimize(self, optimizer: Any, loss: Node) -> None:
        try:
            super().minimize(optimizer, loss)
        finally:
            self.kernels.finish_learning()  # other threads learn while this one goes on

    def _adam_step(self, optimizer: Any) -> tuple[Any, ...]:
        if step := super()._adam_step(optimizer):
            return step
        raise AcvaeError("--engine portable specifies plain Adam alone: use --engine fused")

    def _value(self, loss: Any, arrays: list[Array], constants: dict[str, Any]) -> Array:
        functions = chainer.using_config("acvae_functions", KernelFunctions(self.kernels))
        with using_engine(None), functions:
            return loss(*arrays, **constants)


def _arrays(inputs: tuple[Node | Array, ...]) -> list[Array]:
    if Variable in map(type, inputs) or chainer.Parameter in map(type, inputs):
        raise Declined("a Chainer variable is passed to an operation")
    return [item.array if isinstance(item, Node) else item for item in inputs]
