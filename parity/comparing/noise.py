"""The random numbers of one pass. The original draws them, and the port is handed the same."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from parity.reference.operations import Array

GRID = 2**16  # uniform numbers lie on one, so that a cast to float32 changes none


class Draw(NamedTuple):
    kind: str  # normal or uniform
    values: Array
    rate: float | None  # of a dropout
    after: str  # the layer that ran last


@dataclass
class Noise:
    seed: int
    spread: float = 1  # of normal numbers
    offered: Sequence[Draw] | None = None  # the original's, if this is the port's noise
    arrange: Callable[[Array], Array] = np.asarray  # into the port's layout
    rates: Mapping[int, float] = field(default_factory=dict)  # that replace those of the draws
    after: str = ""
    drawn: list[Draw] = field(default_factory=list)  # what was not offered
    taken: dict[int, float | None] = field(default_factory=dict)  # with the port's rates
    repeated: list[str] = field(default_factory=list)  # the layers after which a key was used again
    states: list[bytes] = field(default_factory=list)  # of the program's own generators, at draws

    def draw(self, kind: str, shape: Sequence[int], rate: float | None = None) -> Array:
        offered = self.offered or ()
        fitting = [
            number
            for number, draw in enumerate(offered)
            if number not in self.taken
            if (draw.kind, draw.values.size) == (kind, math.prod(shape))
        ]
        if fitting:
            number = min(fitting, key=lambda number: offered[number].after != self.after)
            self.taken[number] = rate
            return self.arrange(offered[number].values).reshape(shape)
        rng = np.random.default_rng([self.seed, len(self.drawn), len(offered)])
        if kind == "normal":
            values = np.asarray(self.spread * rng.standard_normal(shape), "f4").astype(float)
        else:
            values = np.asarray((rng.integers(GRID, size=shape) + 0.5) / GRID)
        self.drawn.append(Draw(kind, values, rate, self.after))
        return values.copy()

    def dropout(self, shape: Sequence[int], rate: float) -> Array:
        """The factor of each unit. One that only the port has is told apart, and drops nothing."""
        if not rate:
            return np.ones(shape)
        count = len(self.drawn)
        used, numbers = self.rates.get(count, rate), self.draw("uniform", shape, rate)
        if self.offered is not None and len(self.drawn) > count:
            return np.ones(shape)
        return (numbers >= used) / ((1 - used) or 1)

    def bernoulli(self, shape: Sequence[int], probability: Array) -> Array:
        """With one probability throughout, it is the mask of a dropout."""
        rates = np.unique(1 - probability.astype(float))
        rate = round(float(rates[0]), 6) if rates.size == 1 else None
        return self.draw("uniform", shape, rate) >= 1 - probability

    def note_numpy(self) -> None:
        self.states.append(np.asarray(tuple(np.random.get_state())[1]).tobytes())

    @contextmanager
    def in_numpy(self) -> Iterator[None]:
        """Its other functions are seeded."""

        def scaled(kind: str, start: Any, width: Any, size: Any) -> Array:
            shape = np.broadcast(start, width).shape if size is None else np.empty(size).shape
            self.note_numpy()
            return start + width * self.draw(kind, shape)

        functions: dict[str, Any] = {
            "standard_normal": lambda size=None: scaled("normal", 0, 1, size),
            "randn": lambda *size: scaled("normal", 0, 1, size),
            "normal": lambda loc=0, scale=1, size=None: scaled("normal", loc, scale, size),
            "random": lambda size=None: scaled("uniform", 0, 1, size),
            "rand": lambda *size: scaled("uniform", 0, 1, size),
            "uniform": lambda low=0, high=1, size=None: scaled("uniform", low, high - low, size),
        }
        np.random.seed(self.seed)
        with mock.patch.multiple(np.random, **functions):
            yield
