"""The steps of an alignment, or their inverses, as nodes of an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from chainer_acvae.inference.alignment import (
    LARGEST_LOG_SCALE,
    Coupling,
    Quantiles,
    Shift,
    SiluCoupling,
    Step,
    Whitening,
)


def mapped(graph: Any, steps: Sequence[Step], z: str, s: str, inverse: bool) -> str:
    given = graph.apply("Pad", s, graph.number([0, 0, 0, 1]), graph.number(1.0))
    for step in reversed(steps) if inverse else steps:
        if isinstance(step, Shift):
            means = graph.apply("MatMul", given, graph.number(step.means))
            z = graph.apply("Add" if inverse else "Sub", z, means)
        elif isinstance(step, Whitening):
            z = _whitened(graph, step, z, given, inverse)
        elif isinstance(step, Quantiles):
            z = _interpolated(graph, step, z, given, inverse)
        else:
            z = _coupled(graph, step, z, given, inverse)
    return z


def _whitened(graph: Any, step: Whitening, z: str, given: str, inverse: bool) -> str:
    apply, number = graph.apply, graph.number
    groups = apply("ArgMax", _columns(graph, given, step.columns), axis=1, keepdims=0)
    matrices = number(np.linalg.inv(step.matrices) if inverse else step.matrices)
    product = apply("MatMul", apply("Unsqueeze", z, number([1])), apply("Gather", matrices, groups))
    return apply("Squeeze", product, number([1]))


def _interpolated(graph: Any, step: Quantiles, z: str, given: str, inverse: bool) -> str:
    apply, number = graph.apply, graph.number
    knots = np.broadcast_to(step.knots, step.values.shape)
    xs, ys = (step.values, knots) if inverse else (knots, step.values)
    groups = apply("ArgMax", _columns(graph, given, step.columns), axis=1, keepdims=0)
    z, inner = apply("Unsqueeze", z, number([2])), apply("Gather", number(xs[..., 1:-1]), groups)
    passed = apply("Cast", apply("Less", inner, z), to=onnx.TensorProto.INT64)
    piece = apply("ReduceSum", passed, number([2]))
    x, y, slope = (
        apply("GatherElements", apply("Gather", number(table), groups), piece, axis=2)
        for table in (xs, ys, np.diff(ys) / np.diff(xs))
    )
    return apply("Squeeze", apply("Add", y, apply("Mul", slope, apply("Sub", z, x))), number([2]))


def _coupled(graph: Any, step: Coupling | SiluCoupling, z: str, given: str, inverse: bool) -> str:
    apply, number = graph.apply, graph.number
    fixed = [_columns(graph, z, step.fixed)] if len(step.fixed) else []
    h = apply("Concat", *fixed, given, axis=1)
    if isinstance(step, Coupling):
        h, largest = apply("MatMul", h, number(step.W1)), LARGEST_LOG_SCALE
        for matrix, bias in (step.W2, step.b2), (step.W3, step.b3):
            h = apply("Gemm", apply("Tanh", h), number(matrix), number(bias))
    else:
        h, largest = apply("Gemm", h, number(step.W1[:-1]), number(step.W1[-1])), 1.0
        for layer in step.W2, step.W3:
            silu = apply("Mul", h, apply("Sigmoid", h))
            h = apply("Gemm", silu, number(layer[:-1]), number(layer[-1]))
    shift, raw = graph.halves(h)
    scale = apply("Exp", apply("Mul", apply("Tanh", raw), number(largest)))
    moved = _columns(graph, z, step.moved)
    if inverse:
        moved = apply("Div", apply("Sub", moved, shift), scale)
    else:
        moved = apply("Add", apply("Mul", moved, scale), shift)
    order = np.argsort(np.concatenate([step.fixed, step.moved]))
    return _columns(graph, apply("Concat", *fixed, moved, axis=1), order)


def _columns(graph: Any, value: str, places: np.ndarray) -> str:
    return graph.apply("Gather", value, graph.number(places), axis=1)
