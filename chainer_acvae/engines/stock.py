"""Chainer's own functions, automatic differentiation and optimisers."""

from chainer_acvae.core import Array, F, chainer
from chainer_acvae.nn import Operation, Variable


class StockEngine:
    name = "stock"

    def apply(
        self, operation: Operation, *inputs: Variable | Array, **constants: object
    ) -> Variable:
        return operation.__wrapped__(*map(_next_use, inputs), **constants)

    def minimize(self, optimizer: chainer.Optimizer, loss: Variable) -> None:
        optimizer.target.cleargrads()
        loss.backward()
        optimizer.update()


def _next_use(value: Variable | Array) -> Variable | Array:
    """Chains the uses of a value, so that their gradients add up as first + (second + ...).

    Chainer's own order follows the shape of its graph, which no other engine could know.
    """
    if not isinstance(value, chainer.Variable) or value.creator is None:
        return value
    if not hasattr(value, "later_uses"):
        value.later_uses = []
        return value
    value.later_uses.append(F.identity([value, *value.later_uses][-1]))
    return value.later_uses[-1]
