"""The values on the tape. Each knows its inputs, and how to hand its gradient to them."""

import itertools
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

from chainer_acvae.core import AcvaeError, Array


class Declined(AcvaeError):
    """The tape cannot be sure of doing what stock Chainer would."""

    def __str__(self) -> str:
        return f"{self.args[0]}, which needs --engine stock"


class Node:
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
