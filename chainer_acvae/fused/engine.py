"""`Engine` on bare arrays: a short tape of whole networks and terms replaces Chainer's graph."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from chainer_acvae.compat import chainer
from chainer_acvae.devices import Array
from chainer_acvae.engine import Loss, Objective, weighted_sum
from chainer_acvae.fused.gradients import GRADIENTS, halves
from chainer_acvae.networks import MLP


@dataclass(slots=True, eq=False)
class Node:
    array: Array
    backward: Callable[[Array], None]
    gradient: Array | None = None
    consumers: int = 0

    def receive(self, gradient: Array) -> None:
        self.consumers += 1
        assert self.consumers <= 2, "a third consumer needs Engine.branch"
        self.gradient = gradient if self.gradient is None else self.gradient + gradient


@dataclass(slots=True)
class Term:
    """A term's gradient does not need its value, so that is computed only when asked for."""

    loss: Callable[..., Any]
    inputs: tuple[Node, ...]
    constants: dict[str, Any]

    @property
    def array(self) -> Array:
        with chainer.no_backprop_mode():
            variables = (chainer.Variable(node.array) for node in self.inputs)
            return self.loss(*variables, **self.constants).array


class FusedEngine:
    def __init__(self, xp: Any, kernels: ModuleType) -> None:
        self._xp, self._kernels = xp, kernels
        self._tape: list[Node] = []
        self._learning: set[MLP] = set()
        self._parameters: dict[MLP, list[tuple[Any, Any]]] = {}
        # Each network's last pass. The adversary sees the same codes twice in a step.
        self._passes: dict[MLP, tuple[list[Array], list[Array]]] = {}

    def mlp(self, network: MLP, *inputs: Node | Array) -> Node:
        xp, layers = self._xp, self._layers(network)
        arrays = [item.array if isinstance(item, Node) else item for item in inputs]
        activations = self._forward(network, arrays)
        has_source = any(isinstance(item, Node) for item in inputs)

        def backward(gradient: Array) -> None:
            for depth in reversed(range(len(layers))):
                W, b = layers[depth]
                if network in self._learning:
                    xp.dot(gradient.T, activations[depth], out=W.grad)
                    gradient.sum(axis=0, out=b.grad)
                if depth or has_source:
                    gradient = gradient.dot(W.array)
                if depth:
                    self._kernels.tanh_backward(activations[depth], gradient)
            start = 0
            for item, array in zip(inputs, arrays, strict=True):
                if isinstance(item, Node):
                    item.receive(gradient[:, start : start + array.shape[1]])
                start += array.shape[1]

        return self._record(activations[-1], backward)

    def sample(self, name: str, posterior: Node, noise: Array) -> Node:
        mean, ln_var = halves(posterior.array)
        deviation = self._xp.exp(0.5 * ln_var)

        def backward(gradient: Array) -> None:
            gradient = gradient.reshape(noise.shape)
            by_ln_var = 0.5 * (deviation * (gradient * noise).sum(axis=0))
            posterior.receive(self._xp.concatenate([gradient.sum(axis=0), by_ln_var], axis=1))

        return self._record((mean + deviation * noise).reshape(-1, noise.shape[-1]), backward)

    def term(self, name: str, loss: Callable[..., Any], *inputs: Node, **constants: Any) -> Term:
        return Term(loss, inputs, constants)

    def branch(self, value: Node) -> Node:
        return self._record(value.array, value.receive)

    def reverse(self, value: Node, scale: float) -> Node:
        return self._record(value.array, lambda gradient: value.receive(-scale * gradient))

    def minimize(self, optimizer: Any, objective: Objective) -> Loss:
        self._learning = set(optimizer.target.children())
        for weight, term in objective:
            arrays = [node.array for node in term.inputs]
            gradients = GRADIENTS[term.loss](self._kernels, weight, *arrays, **term.constants)
            for node, gradient in zip(term.inputs, gradients, strict=True):
                node.receive(gradient)
        while self._tape:
            node = self._tape.pop()
            if node.gradient is not None:
                node.backward(node.gradient)
        self._adam(optimizer)
        return lambda: weighted_sum([(weight, term.array) for weight, term in objective])

    def _record(self, array: Array, backward: Callable[[Array], None]) -> Node:
        self._tape.append(Node(array, backward))
        return self._tape[-1]

    def _layers(self, network: MLP) -> list[tuple[Any, Any]]:
        """The network's (W, b) pairs. On first use they get lasting gradients and moments."""
        if network not in self._parameters:
            self._parameters[network] = [(layer.W, layer.b) for layer in network.layers]
            for parameter in network.params():
                parameter.grad = self._xp.zeros_like(parameter.array)
                parameter.update_rule._init_states(parameter)
        return self._parameters[network]

    def _forward(self, network: MLP, inputs: list[Array]) -> list[Array]:
        """The input of each layer, and then the output."""
        seen, activations = self._passes.get(network, ([], []))
        if list(map(id, seen)) == list(map(id, inputs)):
            return activations
        activations = [self._xp.concatenate(inputs, axis=1) if len(inputs) > 1 else inputs[0]]
        for number, (W, b) in enumerate(self._layers(network), start=1):
            h = activations[-1].dot(W.array.T)
            h += b.array
            activations.append(self._xp.tanh(h, out=h) if number < network.depth else h)
        self._passes[network] = inputs, activations
        return activations

    def _adam(self, optimizer: Any) -> None:
        """Chainer's own optimiser holds the state, so either engine resumes the other's run."""
        optimizer.t += 1
        parameters = []
        for network in optimizer.target.children():
            self._passes.pop(network, None)
            parameters += [parameter for pair in self._layers(network) for parameter in pair]
        adam, number = optimizer.hyperparam, parameters[0].array.dtype.type
        scalars = list(map(number, (optimizer.alpha_t, 1 - adam.beta1, 1 - adam.beta2, adam.eps)))
        for parameter in parameters:
            rule = parameter.update_rule
            rule.t += 1
            m, v = rule.state["m"], rule.state["v"]
            self._kernels.adam(parameter.grad, *scalars, parameter.array, m, v)
