"""Chainer's own functions, automatic differentiation and optimisers."""

from typing import Any

from chainer_acvae.core import F, chainer
from chainer_acvae.nn import Variable


class StockEngine:
    name = "stock"

    def apply(self, operation: Any, *inputs: Any, **constants: Any) -> Variable:
        return operation.__wrapped__(*map(_next_use, inputs), **constants)

    def minimize(self, optimizer: Any, loss: Variable) -> None:
        optimizer.target.cleargrads()
        loss.backward()
        optimizer.update()


def _next_use(value: Any) -> Any:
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
