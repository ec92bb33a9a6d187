"""Finds all the values that a method holds, whether or not Chainer knows of them."""

import itertools
import numbers
import random
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType

import numpy as np

from chainer_acvae.core import chainer
from chainer_acvae.methods import Method

MOST_ITEMS, MOST_BYTES = 1_000, 2**24  # a longer list or a larger array is taken for data
LIBRARIES = {"chainer", "numpy", *sys.stdlib_module_names}
GLOBAL_DEPTH = 2  # a module's variables lead anywhere, so they are followed only so far


def reachable(method: Method) -> Iterator[tuple[str, object]]:
    """Each value under its shortest name, as `encoder.link.layers[0].W`."""
    roots = {**method.nets, "method": method}
    queue = deque((name, value, np.inf) for name, value in roots.items())
    seen: dict[int, object] = {}
    while queue:
        name, value, depth = queue.popleft()
        yield name, value
        if depth and id(value) not in seen:
            seen[id(value)] = value
            queue.extend((inner, item, depth - 1) for inner, item in _parts(name, value))
            if isinstance(value, FunctionType) and not _is_from_a_library(value):
                queue.append((value.__module__, value.__globals__, min(depth - 1, GLOBAL_DEPTH)))


def values(method: Method) -> dict[str, object]:
    """A copy of each number, array and generator's state, in a form that `==` can compare."""
    found: dict[str, object] = {}
    for name, value in reachable(method):
        if isinstance(value, chainer.Variable):
            value = value.array
        if isinstance(value, np.ndarray) and value.nbytes <= MOST_BYTES:
            found[name] = hash(value.tobytes())
        elif isinstance(value, numbers.Real):
            found[name] = repr(float(value))
        elif isinstance(value, np.random.Generator):
            found[name] = repr(value.bit_generator.state)
        elif isinstance(value, np.random.RandomState):
            _, words, *place = value.get_state()
            found[name] = np.asarray(words).tobytes(), place
        elif isinstance(value, random.Random):
            found[name] = value.getstate()
        elif isinstance(value, itertools.count):
            found[name] = repr(value)
    return found


def _parts(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, list | tuple | deque) and len(value) <= MOST_ITEMS:
        yield from ((f"{name}[{place}]", item) for place, item in enumerate(value))
    elif isinstance(value, dict) and len(value) <= MOST_ITEMS:
        yield from ((f"{name}[{key!r}]", item) for key, item in _public(value))
    elif isinstance(value, chainer.Variable):
        yield f"{name}.update_rule", getattr(value, "update_rule", None)
    elif isinstance(value, MethodType):
        yield name, value.__self__
    elif isinstance(value, FunctionType):
        yield from _enclosed(value)
    elif isinstance(value, type) and not _is_from_a_library(value):
        yield from ((f"{value.__name__}.{key}", item) for key, item in _public(vars(value)))
    elif hasattr(value, "__dict__") and not isinstance(value, type | ModuleType):
        yield from ((f"{name}.{key}", item) for key, item in _public(vars(value)))
        yield from ((kind.__name__, kind) for kind in type(value).__mro__)


def _enclosed(function: FunctionType) -> Iterator[tuple[str, object]]:
    for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f"{key} in {function.__qualname__}", cell.cell_contents
        except ValueError:  # it has no value yet
            continue


def _public(items: Mapping) -> Iterator[tuple[object, object]]:
    return ((key, item) for key, item in list(items.items()) if not str(key).startswith("__"))


def _is_from_a_library(definition: type | FunctionType) -> bool:
    return str(definition.__module__).partition(".")[0] in LIBRARIES
