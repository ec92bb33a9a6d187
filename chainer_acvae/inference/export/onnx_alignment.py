"""The steps of an alignment, or their inverses, as nodes of an ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from chainer_acvae.inference.alignment import LARGEST_LOG_SCALE, Coupling, Shift, Step, Whitening


def mapped(graph: Any, steps: Sequence[Step], z: str, s: str, inverse: bool) -> str:
    given = graph.apply("Pad", s, graph.number([0, 0, 0, 1]), graph.number(1.0))
    for step in reversed(steps) if inverse else steps:
        if isinstance(step, Shift):
            means = graph.apply("MatMul", given, graph.number(step.means))
            z = graph.apply("Add" if inverse else "Sub", z, means)
        elif isinstance(step, Whitening):
            z = _whitened(graph, step, z, given, inverse)
        else:
            z = _coupled(graph, step, z, given, inverse)
    return z


def _whitened(graph: Any, step: Whitening, z: str, given: str, inverse: bool) -> str:
    apply, number = graph.apply, graph.number
    groups = apply("ArgMax", _columns(graph, given, step.columns), axis=1, keepdims=0)
    matrices = number(np.linalg.inv(step.matrices) if inverse else step.matrices)
    product = apply("MatMul", apply("Unsqueeze", z, number([1])), apply("Gather", matrices, groups))
    return apply("Squeeze", product, number([1]))


def _coupled(graph: Any, step: Coupling, z: str, given: str, inverse: bool) -> str:
    apply, number = graph.apply, graph.number
    fixed = [_columns(graph, z, step.fixed)] if len(step.fixed) else []
    h = apply("MatMul", apply("Concat", *fixed, given, axis=1), number(step.W1))
    for matrix, bias in (step.W2, step.b2), (step.W3, step.b3):
        h = apply("Gemm", apply("Tanh", h), number(matrix), number(bias))
    shift, raw = graph.halves(h)
    scale = apply("Exp", apply("Mul", apply("Tanh", raw), number(LARGEST_LOG_SCALE)))
    moved = _columns(graph, z, step.moved)
    if inverse:
        moved = apply("Div", apply("Sub", moved, shift), scale)
    else:
        moved = apply("Add", apply("Mul", moved, scale), shift)
    order = np.argsort(np.concatenate([step.fixed, step.moved]))
    return _columns(graph, apply("Concat", *fixed, moved, axis=1), order)


def _columns(graph: Any, value: str, places: np.ndarray) -> str:
    return graph.apply("Gather", value, graph.number(places), axis=1)
