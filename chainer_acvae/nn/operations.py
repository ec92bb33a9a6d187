"""Operations are plain Chainer functions for which the engine in use may stand in."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from chainer_acvae.core import chainer

Variable: TypeAlias = chainer.Variable  # or an engine's stand-in, which also has `.array`
Kernels: TypeAlias = Any  # one of `engines.kernels`

chainer.global_config.acvae_engine = None
chainer.global_config.acvae_functions = chainer.functions


class _Functions:
    """`chainer.functions`, unless an engine is computing a loss on arithmetic of its own."""

    def __getattr__(self, name: str) -> Any:
        return getattr(chainer.config.acvae_functions, name)


F: Any = _Functions()


def using_engine(engine: Any) -> Any:
    return chainer.using_config("acvae_engine", engine)


def operation(function: Callable[..., Variable]) -> Any:
    """Variables are passed by position, and constants by keyword."""

    @functools.wraps(function)
    def dispatched(*inputs: Any, **constants: Any) -> Variable:
        if engine := chainer.config.acvae_engine:
            return engine.apply(dispatched, *inputs, **constants)
        return function(*inputs, **constants)

    return dispatched
