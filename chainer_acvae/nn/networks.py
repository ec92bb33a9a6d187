"""Every network of both papers is a tanh multilayer perceptron."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from chainer_acvae.core import Array, F, L, chainer, to_host
from chainer_acvae.nn.operations import Variable, operation

Shape: TypeAlias = tuple[int, ...]


class MLP(chainer.Chain):
    """Linear layers l1, l2, ... with tanh between them. Its inputs are concatenated."""

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, dtype: str) -> None:
        super().__init__()
        self.depth = len(sizes) - 1
        self._names = [f"l{number}" for number in range(1, len(sizes))]
        with self.init_scope(), chainer.using_config("dtype", np.dtype(dtype)):
            for name, (fan_in, fan_out) in zip(self._names, itertools.pairwise(sizes), strict=True):
                # Chainer's default, LeCun normal with zero biases, but from our own generator.
                weights = rng.standard_normal((fan_out, fan_in)) / np.sqrt(fan_in)
                setattr(self, name, L.Linear(fan_in, fan_out, initialW=weights))

    @property
    def layers(self) -> list[chainer.Link]:
        return [getattr(self, name) for name in self._names]

    def forward(self, *inputs: Variable | Array) -> Variable:
        h = F.concat(inputs) if len(inputs) > 1 else inputs[0]
        *hidden, last = self.layers
        for layer in hidden:
            h = F.tanh(layer(h))
        return last(h)

    __call__ = operation(chainer.Chain.__call__)


class Networks(chainer.Chain):
    """Named networks, as one link for an optimiser or a serialiser."""

    def __init__(self, networks: Mapping[str, chainer.Link]) -> None:
        super().__init__()
        with self.init_scope():
            for name, network in networks.items():
                setattr(self, name, network)

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        if isinstance(serializer, chainer.serializers.NpzDeserializer):
            serializer = _Loader(serializer.npz, serializer.path)
        super().serialize(serializer)

    def weights(self) -> dict[str, np.ndarray]:
        """Host arrays under names such as `encoder/l1/W`, in the order of those names.

        What a link keeps beside its parameters, such as running means, is among them.
        """
        arrays = chainer.serializers.npz.serialize(self)
        for name, param in self.namedparams():  # a file would keep a scalar as a float64
            arrays[name[1:]] = np.atleast_1d(to_host(param.array))
        return dict(sorted(arrays.items()))


class _Loader(chainer.serializers.NpzDeserializer):
    """Chainer's own refuses a stored 0.03 for a persistent value that begins as 0."""

    def __getitem__(self, key: str) -> "_Loader":
        return _Loader(self.npz, super().__getitem__(key).path)

    def __call__(self, key: str, value: object) -> object:
        if not np.isscalar(value):
            return super().__call__(key, value)
        stored = super().__call__(key, None).item()
        return type(value)(stored) if isinstance(value, np.floating) else stored


def weights_sha256(weights: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of the arrays' raw bytes, in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()
