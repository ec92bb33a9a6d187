"""ONNX Runtime lacks five of our operations in float64. These make them from ones that it has."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_acvae.nn.networks import Shape


def _windows(
    graph: Any,
    x: str,
    shapes: tuple[Shape, Shape],
    kernel: Sequence[int],
    settings: dict[str, Any],
    transposed: bool = False,
) -> tuple[str, np.ndarray]:
    """As (rows, channels, the kernel's places, the output's places), and which are not padding."""
    (_, channels, *lengths), (_, _, *output) = shapes
    axes = len(lengths)
    per_axis = settings["strides"], settings["pads"][:axes], settings.get("dilations", 1), lengths
    strides, pads, dilations, ends = (np.reshape(each, (-1, 1, 1)) for each in per_axis)
    offsets = np.indices(kernel).reshape(axes, -1, 1) * dilations - pads
    places = np.indices(output).reshape(axes, 1, -1)
    read, between = places * strides + offsets, np.zeros(1)
    if transposed:
        read, between = np.divmod(places - offsets, strides)
    inside = np.logical_and.reduce((read >= 0) & (read < ends) & (between == 0))
    zero = math.prod(lengths)  # the place of one that is appended
    indices = np.where(inside, np.ravel_multi_index(tuple(read), lengths, mode="clip"), zero)
    flat = graph.apply("Reshape", x, graph.number([-1, channels, zero]))
    padded = graph.apply("Pad", flat, graph.number([0, 0, 0, 0, 0, 1]))
    return graph.apply("Gather", padded, graph.number(indices), axis=2), inside


def convolution(
    graph: Any, operation: str, function: Any, shape: Shape, inputs: Sequence[str], **settings: Any
) -> str:
    apply, number = graph.apply, graph.number
    (x, weights, *bias), groups = inputs, settings["group"]
    given, (first, second, *kernel) = (node.shape for node in function.inputs[:2])
    transposed = operation == "ConvTranspose"
    windows, inside = _windows(graph, x, (given, shape), kernel, settings, transposed)
    if transposed:  # whose weights have the input's channels first
        weights = apply("Reshape", weights, number([groups, first // groups, second, -1]))
        weights = apply("Transpose", weights, perm=[0, 2, 1, 3])
    weights = apply("Reshape", weights, number([groups, shape[1] // groups, -1]))
    fan_in, places = given[1] // groups * len(inside), inside.shape[1]
    y = apply("MatMul", weights, apply("Reshape", windows, number([-1, groups, fan_in, places])))
    y = apply("Reshape", y, number([-1, *shape[1:]]))
    if bias:
        y = apply("Add", y, apply("Reshape", bias[0], number([-1] + [1] * len(kernel))))
    return y


def average_pooling(
    graph: Any, function: Any, shape: Shape, x: str, kernel: Sequence[int], **settings: Any
) -> str:
    windows, inside = _windows(graph, x, (function.inputs[0].shape, shape), kernel, settings)
    counts = len(inside) if settings["count_include_pad"] else inside.sum(axis=0)
    sums = graph.apply("ReduceSum", windows, graph.number([2]), keepdims=0)
    means = graph.apply("Div", sums, graph.number(np.asarray(counts, float)))
    return graph.apply("Reshape", means, graph.number([-1, *shape[1:]]))


def rectifier(graph: Any, operation: str, x: str, alpha: float) -> str:
    """LeakyRelu or Elu."""
    apply, number = graph.apply, graph.number
    below = apply("Min", x, number(0.0))
    if operation == "Elu":
        below = apply("Sub", apply("Exp", below), number(1.0))
    return apply("Add", apply("Max", x, number(0.0)), apply("Mul", below, number(alpha)))
