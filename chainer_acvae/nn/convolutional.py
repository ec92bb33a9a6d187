"""Our addition: strided convolutions around a perceptron, for signals and images."""

import math
from collections.abc import Sequence

import numpy as np

from chainer_acvae.core import F, L, chainer
from chainer_acvae.nn.networks import MLP, Shape

FIRST_CHANNELS, MOST_CHANNELS = {1: 32, 2: 16}, 64  # the first by the number of axes
PADDING = {1: 2, 2: 1}
SHORTEST = 7  # every axis is halved until none is longer


def stages(shape: Shape) -> list[Shape]:
    """(channels, *lengths) of the data, and after each convolution."""
    found, channels = [shape], FIRST_CHANNELS[len(shape) - 1]
    while len(found) < 2 or max(found[-1][1:]) > SHORTEST:
        found.append((min(channels, MOST_CHANNELS), *(math.ceil(n / 2) for n in found[-1][1:])))
        channels *= 2
    return found


def _layer(large: Shape, small: Shape, transposed: bool, rng: np.random.Generator) -> chainer.Link:
    """It halves each axis, rounding up. An odd length takes an odd kernel, so that the
    transposed layer gives that length back."""
    axes, padding = len(large) - 1, PADDING[len(large) - 1]
    kernel = tuple(2 * padding + 2 - length % 2 for length in large[1:])
    fan_in = math.prod(kernel) * (small[0] / 2**axes if transposed else large[0])
    weights = rng.standard_normal((small[0], large[0], *kernel)) * math.sqrt(2 / fan_in)
    if transposed:
        return L.DeconvolutionND(axes, small[0], large[0], kernel, 2, padding, initialW=weights)
    return L.ConvolutionND(axes, large[0], small[0], kernel, 2, padding, initialW=weights)


class ConvEncoder(chainer.Chain):
    """Convolutions with ReLU, then a perceptron, which is also given s."""

    def __init__(
        self, shape: Shape, s_size: int, sizes: Sequence[int], pools: bool, rng: np.random.Generator
    ) -> None:
        """`sizes` are the perceptron's, after its input. With `pools` it reads each channel's
        mean over time, so that it does not matter where a window begins."""
        super().__init__()
        shapes, self.pools = stages(shape), pools
        features = shapes[-1][0] if pools else math.prod(shapes[-1])
        with self.init_scope():
            pairs = zip(shapes, shapes[1:], strict=False)
            self.conv = chainer.ChainList(*(_layer(*pair, False, rng) for pair in pairs))
            self.dense = MLP([features + s_size, *sizes], rng, chainer.get_dtype())

    def forward(self, h: chainer.Variable, *s: chainer.Variable) -> chainer.Variable:
        for layer in self.conv:
            h = F.relu(layer(h))
        return self.dense(F.mean(h, axis=2) if self.pools else F.reshape(h, (len(h), -1)), *s)


class ConvDecoder(chainer.Chain):
    """A perceptron, then transposed convolutions with ReLU before each."""

    def __init__(self, shape: Shape, sizes: Sequence[int], rng: np.random.Generator) -> None:
        """`shape` is the output's. `sizes` are the perceptron's, before its output."""
        super().__init__()
        shapes = stages(shape)
        self.smallest = shapes[-1]
        with self.init_scope():
            self.dense = MLP([*sizes, math.prod(self.smallest)], rng, chainer.get_dtype())
            pairs = reversed(list(zip(shapes, shapes[1:], strict=False)))
            self.conv = chainer.ChainList(*(_layer(*pair, True, rng) for pair in pairs))

    def forward(self, *inputs: chainer.Variable) -> chainer.Variable:
        h = F.reshape(self.dense(*inputs), (-1, *self.smallest))
        for layer in self.conv:
            h = layer(F.relu(h))
        return h
