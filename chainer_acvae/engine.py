"""The operations that methods are written in, and their plain Chainer reading."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from chainer_acvae import losses
from chainer_acvae.compat import F, chainer
from chainer_acvae.devices import Array
from chainer_acvae.networks import MLP

Value: TypeAlias = Any  # what an engine's operations hand to one another; has `.array`
Loss: TypeAlias = Callable[[], Array]  # a loss's value, which an engine may compute on demand
Objective: TypeAlias = Sequence[tuple[float, Value]]  # (weight, term) pairs, to be summed


class Engine(Protocol):
    """A value may feed at most two operations; `branch` makes room for more.

    A sum of two gradients has the same bits in either order, so engines agree exactly
    whichever way they walk the graph. Names label operations for the oracle's recorder.
    """

    def mlp(self, network: MLP, *inputs: Value | Array) -> Value: ...

    def sample(self, name: str, posterior: Value, noise: Array) -> Value: ...

    def term(self, name: str, loss: Callable[..., Any], *inputs: Value, **constants: Any) -> Value:
        """A function of `losses`, as a term of an objective."""

    def branch(self, value: Value) -> Value:
        """The same value, as a new node."""

    def reverse(self, value: Value, scale: float) -> Value:
        """The same value, with its gradient multiplied by −scale."""

    def minimize(self, optimizer: Any, objective: Objective) -> Loss:
        """One step of `optimizer`. Afterwards only the `.array` of earlier values is of use."""


def weighted_sum(objective: Objective) -> Any:
    first, *rest = (weight * term for weight, term in objective)
    return sum(rest, first)


class StockEngine:
    """Chainer's own functions, automatic differentiation and Adam."""

    def mlp(self, network: MLP, *inputs: Value | Array) -> Value:
        return network(*inputs)

    def sample(self, name: str, posterior: Value, noise: Array) -> Value:
        return losses.sample(posterior, noise)

    def term(self, name: str, loss: Callable[..., Any], *inputs: Value, **constants: Any) -> Value:
        return loss(*inputs, **constants)

    def branch(self, value: Value) -> Value:
        return F.identity(value)

    def reverse(self, value: Value, scale: float) -> Value:
        return _ReverseGradient(scale).apply((value,))[0]

    def minimize(self, optimizer: Any, objective: Objective) -> Loss:
        loss = weighted_sum(objective)
        optimizer.target.cleargrads()
        loss.backward()
        optimizer.update()
        return lambda: loss.array


class _ReverseGradient(chainer.FunctionNode):
    def __init__(self, scale: float) -> None:
        self.scale = scale

    def forward(self, inputs: tuple[Array]) -> tuple[Array]:
        return inputs

    def backward(self, indexes: tuple[int], gradients: tuple[Value]) -> tuple[Value]:
        return (-self.scale * gradients[0],)
