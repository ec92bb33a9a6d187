"""PyTorch's tensors, gradients and random numbers, for its own modules and for Keras on it."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, dropout1d, dropout2d, dropout3d
from torch.overrides import TorchFunctionMode

from parity.adapters.pytorch.accelerations import unaccelerated
from parity.adapters.pytorch.watch import NORMAL, STANDARD, UNIFORM, moments_of
from parity.comparing.noise import Noise
from parity.comparing.program import Function, Key, Pull
from parity.reference.operations import Array


def mask_shape(func: Any, x: Tensor) -> tuple[int, ...]:
    """All but the plain dropout take whole channels: the rows, if x seems to be no batch."""
    if func is dropout:
        return tuple(x.shape)
    kept = 2 if x.ndim == {dropout1d: 3, dropout3d: 5}.get(func, x.ndim) else 1
    return (*x.shape[:kept], *[1] * (x.ndim - kept))


class SharedNoise(TorchFunctionMode):
    def __init__(self, noise: Noise) -> None:
        super().__init__()
        self.noise = noise
        self.generators: set[torch.Generator] = set()

    def note(self, generator: torch.Generator | None) -> None:
        generator = generator or torch.default_generator
        self.generators.add(generator)
        self.noise.states.append(generator.get_state().numpy().tobytes())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (dropout, dropout1d, dropout2d, dropout3d):
            given = inspect.signature(func).bind(*args, **kwargs).arguments
            x, rate = given["input"], given["p"] if given["training"] else 0
            if rate:
                self.note(None)
            factors = x.new_tensor(self.noise.dropout(mask_shape(func, x), rate))
            return x.mul_(factors) if given["inplace"] else x * factors
        result = func(*args, **kwargs)
        if func in (*STANDARD, *NORMAL):
            kind, (start, width) = "normal", moments_of(func, args, kwargs)
        elif func in (*UNIFORM, Tensor.uniform_):
            ends = {"from": 0, "to": 1}
            if func is Tensor.uniform_:
                ends |= dict(zip(ends, args[1:], strict=False)) | kwargs
            kind, start, width = "uniform", ends["from"], ends["to"] - ends["from"]
        elif func is torch.bernoulli and not args[1:]:
            self.note(kwargs.get("generator"))
            return result.new_tensor(self.noise.bernoulli(result.shape, args[0].numpy(force=True)))
        else:
            return result
        self.note(kwargs.get("generator"))
        with torch.no_grad():
            return result.copy_(start + width * torch.tensor(self.noise.draw(kind, result.shape)))


def tensor(array: Array) -> Tensor:
    """Whole numbers become int64, which is what PyTorch takes labels in."""
    return torch.tensor(np.array(array, "int64" if array.dtype.kind == "i" else None, order="C"))


def copy(tensor: Tensor) -> Tensor:
    return tensor.clone()


def join(tensors: list[Tensor], axis: int) -> Tensor:
    return torch.cat(tensors, axis)


@contextmanager
def sharing(noise: Noise) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]), unaccelerated(), SharedNoise(noise) as shared:
        torch.default_generator.seed()  # so that numbers which cannot be shared show as such
        yield
        if torch.default_generator in shared.generators:  # it may be seeded after its last draw
            shared.note(None)


def differentiate(function: Function, leaves: dict[Key, Tensor]) -> tuple[dict[Key, Array], Pull]:
    for leaf in leaves.values():
        if not isinstance(leaf, torch.nn.Parameter):
            leaf.requires_grad_()
    with torch.enable_grad():
        outputs = function(leaves)

    @torch.enable_grad()
    def pull(seeds: Mapping[Key, Array]) -> dict[Key, Array]:
        terms = [(outputs[key] * tensor(seed)).sum() for key, seed in seeds.items()]
        live = {key: leaf for key, leaf in leaves.items() if leaf.requires_grad}
        found = {key: torch.zeros_like(leaf) for key, leaf in leaves.items()}
        if terms := [term for term in terms if term.requires_grad]:
            inputs = list(live.values())
            taken = torch.autograd.grad(terms, inputs, retain_graph=True, materialize_grads=True)
            found |= zip(live, taken, strict=True)
        return {key: gradient.numpy(force=True) for key, gradient in found.items()}

    return {key: output.numpy(force=True).copy() for key, output in outputs.items()}, pull
