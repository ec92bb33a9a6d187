"""JAX's arrays, gradients and random numbers, for Flax and for Keras on it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax import numpy as jnp

from parity.comparing.noise import Noise
from parity.comparing.program import Function, Key, Pull
from parity.reference.operations import Array


def tensor(array: Array) -> jax.Array:
    return jnp.asarray(array)


def copy(tensor: jax.Array) -> jax.Array:
    return tensor  # nothing changes one in place


def join(tensors: list[jax.Array], axis: int) -> jax.Array:
    return jnp.concatenate(tensors, axis)


def unless_traced(shared: Callable[..., jax.Array]) -> Any:
    """Linen traces each initialiser at each call, to check a shape. That draws no noise."""
    own = getattr(jax.random, shared.__name__)

    def draw(key: Any, *args: Any, **kwargs: Any) -> jax.Array:
        return (own if isinstance(key, jax.core.Tracer) else shared)(key, *args, **kwargs)

    return draw


def sharing(noise: Noise) -> AbstractContextManager[object]:
    def note(key: Any) -> None:
        """The shared numbers would hide that a key is used twice."""
        if key is not None:
            bits = np.asarray(jax.random.key_data(key)).tobytes()
            if bits in noise.states:
                noise.repeated.append(noise.after)
            noise.states.append(bits)

    def normal(key: Any, shape: Any = (), dtype: Any = None) -> jax.Array:
        note(key)
        return jnp.asarray(noise.draw("normal", shape), dtype)

    def uniform(
        key: Any, shape: Any = (), dtype: Any = None, minval: Any = 0, maxval: Any = 1
    ) -> jax.Array:
        note(key)
        return minval + (maxval - minval) * jnp.asarray(noise.draw("uniform", shape), dtype)

    def bernoulli(key: Any, p: Any = 0.5, shape: Any = None, **_: Any) -> jax.Array:
        note(key)
        shape = np.shape(p) if shape is None else shape
        return jnp.asarray(noise.bernoulli(shape, np.asarray(jax.lax.stop_gradient(p))))

    shared = {each.__name__: unless_traced(each) for each in (normal, uniform, bernoulli)}
    return mock.patch.multiple(jax.random, **shared)


def differentiate(
    function: Function, leaves: dict[Key, jax.Array]
) -> tuple[dict[Key, Array], Pull]:
    keys: list[Key] = []  # JAX would sort a dictionary's, and these have two types

    def flat(values: list[jax.Array]) -> list[jax.Array]:
        outputs = function(dict(zip(leaves, values, strict=True)))
        keys.extend(outputs)
        return list(outputs.values())

    with jax.disable_jit():
        outputs, backward = jax.vjp(flat, list(leaves.values()))

    def pull(seeds: Mapping[Key, Array]) -> dict[Key, Array]:
        pairs = zip(keys, outputs, strict=True)
        (found,) = backward([np.full(a.shape, seeds.get(key, 0), a.dtype) for key, a in pairs])
        return dict(zip(leaves, map(np.asarray, found), strict=True))

    return dict(zip(keys, map(np.asarray, outputs), strict=True)), pull
