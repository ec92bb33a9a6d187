"""Every network of both papers is a tanh multilayer perceptron."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from chainer_acvae.core import F, L, chainer, to_host
from chainer_acvae.nn.operations import operation, using_engine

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
    def layers(self) -> list[Any]:
        return list(map(self.__dict__.__getitem__, self._names))

    def forward(self, *inputs: Any) -> chainer.Variable:
        h = F.concat(inputs) if len(inputs) > 1 else inputs[0]
        *hidden, last = self.layers
        for layer in hidden:
            h = F.tanh(layer(h))
        return last(h)

    __call__ = operation(chainer.Chain.__call__)


def is_tanh_perceptron(network: Any) -> bool:
    """Whether the network, as it is now, computes what `MLP` was written to."""
    if not isinstance(network, MLP) or len(list(network.params())) != 2 * network.depth:
        return False
    with using_engine(None):
        node, functions = network(network.xp.zeros_like(network.l1.W.array[:1])).creator, []
    while node:
        functions.append(type(node).__name__)
        node = node.inputs[0].creator
    return functions == (["LinearFunction", "Tanh"] * network.depth)[:-1]


class Networks(chainer.Chain):
    """Named networks, as one link for an optimiser or a serialiser."""

    def __init__(self, networks: Mapping[str, chainer.Link]) -> None:
        super().__init__()
        with self.init_scope():
            for name, network in networks.items():
                setattr(self, name, network)

    def weights(self) -> dict[str, np.ndarray]:
        """Host arrays under names such as `encoder/l1/W`, in the order of those names.

        What a link keeps beside its parameters, such as running means, is among them.
        """
        serializer = chainer.serializers.DictionarySerializer()
        serializer.save(self)
        for name, param in self.namedparams():  # a file would keep a scalar as a float64
            serializer.target[name[1:]] = np.atleast_1d(to_host(param.array))
        return dict(sorted(serializer.target.items()))


def weights_sha256(weights: Mapping[str, np.ndarray]) -> str:
    """SHA-256 of the arrays' raw bytes, in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()
