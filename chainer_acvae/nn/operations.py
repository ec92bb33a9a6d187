"""Operations are plain Chainer functions for which the engine in use may stand in."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from chainer_acvae.core import chainer

Variable: TypeAlias = chainer.Variable  # or an engine's stand-in, which also has `.array`
Operation: TypeAlias = Any  # a function under `@operation`, whose `__wrapped__` is plain Chainer
Kernels: TypeAlias = Any  # one of `engines.kernels`

chainer.global_config.acvae_engine = None
chainer.global_config.acvae_functions = chainer.functions


class _Functions:
    """`chainer.functions`, unless an engine is computing a loss on arithmetic of its own."""

    def __getattr__(self, name: str) -> Callable:
        return getattr(chainer.config.acvae_functions, name)

    # A patch goes where the engines' rule will see it.
    def __setattr__(self, name: str, function: Callable) -> None:
        setattr(chainer.functions, name, function)

    def __delattr__(self, name: str) -> None:
        delattr(chainer.functions, name)


F: Any = _Functions()


def using_engine(engine: object) -> AbstractContextManager:
    return chainer.using_config("acvae_engine", engine)


def operation(function: Callable[..., Variable]) -> Operation:
    """Variables are passed by position, and constants by keyword."""

    @functools.wraps(function)
    def dispatched(*inputs: object, **constants: object) -> Variable:
        if engine := chainer.config.acvae_engine:
            return engine.apply(dispatched, *inputs, **constants)
        return function(*inputs, **constants)

    return dispatched
