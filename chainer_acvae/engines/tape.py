"""A short tape of whole networks and losses, on bare arrays, in place of Chainer's graph."""

import functools
import itertools
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

from chainer_acvae.core import AcvaeError, Array, array_module, chainer, halves, side_by_side
from chainer_acvae.engines.gradients import GRADIENTS
from chainer_acvae.nn import MLP, Kernels, Variable, losses, using_engine

Adam, AdamRule = chainer.optimizers.Adam, chainer.optimizers.adam.AdamRule


class Declined(AcvaeError):
    """The tape cannot be sure of doing what stock Chainer would."""

    def __str__(self) -> str:
        return f"{self.args[0]}, which needs --engine stock"


class Node:
    """A value on the tape. It knows its inputs, and how to hand its gradient to them."""

    _numbers = itertools.count()

    def __init__(self, value: Any, inputs: Sequence[Any], backward: Callable[..., Any]) -> None:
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

    __array_ufunc__ = None  # so that a NumPy scalar on the left leaves the product to us

    @property
    def array(self) -> Array:
        return self._value()

    def __mul__(self, weight: Any) -> "Term":
        if not isinstance(weight, (float, numbers.Real)):
            raise Declined("a loss is multiplied by something other than a number")
        factor = float(weight)
        return Term(lambda: factor * self.array, [self], lambda gradient: [factor * gradient])

    def __add__(self, other: Any) -> "Term":
        if not isinstance(other, Term):
            raise Declined("something other than a loss is added to one")
        return Term(lambda: self.array + other.array, [self, other], lambda g: [g, g])

    def __sub__(self, other: Any) -> "Term":
        return self + -other

    def __neg__(self) -> "Term":
        return self * -1

    __rmul__ = __mul__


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


def plain_adam_step(optimizer: Any, networks: list[MLP], kernels: Kernels) -> tuple[Any, ...]:
    """Counts a step, and gives its size, 1 − β1, 1 − β2 and ε; nothing unless it is plain Adam.

    Chainer's optimisers hold the state, so that any engine resumes another's run.
    """
    adam, t = optimizer.hyperparam, optimizer.t
    parameters = [each for net in networks for layer in net.layers for each in (layer.W, layer.b)]
    if not is_plain_adam(optimizer, parameters):
        return ()
    optimizer.t = t + 1
    for parameter in parameters:
        rule = parameter.update_rule
        rule.t = t + 1
        # A snapshot's moments are still on the host.
        if not rule._state or type(rule._state["m"]) is not type(parameter.raw_array):
            rule._init_states(parameter)
    real = parameter.raw_array.dtype.type
    return kernels.step_size(optimizer, real), *map(
        real, (1 - adam.beta1, 1 - adam.beta2, adam.eps)
    )


def is_plain_adam(optimizer: Any, parameters: list[Any]) -> bool:
    adam, is_adam = optimizer.hyperparam, type(optimizer) is Adam
    if not is_adam or adam.eta != 1 or adam.weight_decay_rate or adam.amsgrad or adam.adabound:
        return False
    for parameter in parameters:
        rule = parameter.update_rule
        has_settings = type(rule) is not AdamRule or len(rule.hyperparam.__dict__) > 1
        if has_settings or not rule.enabled or rule.t != optimizer.t or _has_hooks(rule._hookable):
            return False
    return not _has_hooks(optimizer._hookable)


def _has_hooks(hookable: Any) -> Any:
    return hookable._pre_update_hooks or hookable._post_update_hooks


class KernelFunctions:
    """What the losses use of `chainer.functions`, on bare arrays and a set of kernels."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self.exp, self.log, self.log_softmax = kernels.exp, kernels.log, kernels.log_softmax

    def __getattr__(self, name: str) -> Any:
        raise Declined(f"a loss calls F.{name}")

    def sum(self, x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
        """A whole matrix is summed down its columns first."""
        if axis is None:
            return self._kernels.sum(x, axis=0) if x.ndim == 1 else self.sum(self.sum(x, axis=0))
        return self._kernels.sum(x, axis=axis, keepdims=keepdims)

    def mean(self, x: Array, axis: int) -> Array:
        return self.sum(x, axis) / x.shape[axis]

    def matmul(self, a: Array, b: Array, transb: bool = False) -> Array:
        return self._kernels.matmul(a, b.T if transb else b)

    def bernoulli_nll(self, x: Array, logits: Array) -> Array:
        return self.sum(self.log(self.exp(-abs(logits)) + 1) + (self.relu(logits) - logits * x))

    def gaussian_kl_divergence(self, mean: Array, ln_var: Array) -> Array:
        return self.sum((mean * mean + self.exp(ln_var) - ln_var - 1) * 0.5)

    def relu(self, x: Array) -> Array:
        return array_module(x).maximum(x, 0)

    def square(self, x: Array) -> Array:
        return x * x

    def identity(self, x: Array) -> Array:
        return x

    def split_axis(self, x: Array, cuts: Any, axis: int) -> list[Array]:
        return array_module(x).split(x, cuts, axis)

    def tile(self, x: Array, repeats: tuple[int, int]) -> Array:
        return array_module(x).tile(x, repeats)
