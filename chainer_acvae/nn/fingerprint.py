"""What a network gives for a fixed input. Weights alone do not say what is computed with them."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from chainer_acvae.core import chainer
from chainer_acvae.nn.operations import using_engine

AMPLITUDES = (0.3, 1.0, 3.0)  # a row for each
MOST_OUTPUTS = 64  # of a row, evenly spaced
TOLERANCE = 1e-3  # of the largest output; rounding moves about a millionth


def fixed_inputs(widths: Sequence[int], dtype: str) -> list[np.ndarray]:
    """Stored files depend on these, so they come from whole numbers and not from a generator."""
    n = np.arange(1, 1 + len(AMPLITUDES) * sum(widths), dtype=np.int64).reshape(len(AMPLITUDES), -1)
    rows = ((n * n * 7919 % 10007) / 5003 - 1) * np.array(AMPLITUDES)[:, None]
    parts = np.split(rows, np.cumsum(widths)[:-1], axis=1)
    return [part.astype(dtype) for part in parts if part.size]


def outputs_of(network: chainer.Link, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """By stock Chainer, whatever the run's engine."""
    with using_engine(None), chainer.using_config("train", False), chainer.no_backprop_mode():
        with np.errstate(all="ignore"):
            return network(*inputs).array


def fingerprint(network: chainer.Link, inputs: Sequence[np.ndarray]) -> np.ndarray:
    outputs = outputs_of(network, inputs)
    return outputs[:, :: math.ceil(outputs.shape[1] / MOST_OUTPUTS)]


def mismatch(outputs: ArrayLike, reference: ArrayLike) -> str | None:
    """How two arrays of outputs differ, if rounding cannot explain it."""
    found, expected = np.asarray(outputs, float), np.asarray(reference, float)
    if found.shape != expected.shape:
        return f"outputs of shape {found.shape} in place of {expected.shape}"
    allowed = TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    wrong = ~np.isclose(found, expected, rtol=0, atol=allowed, equal_nan=True)
    if not wrong.any():
        return None
    worst = np.abs(found[wrong] - expected[wrong]).argmax()
    return f"{found[wrong][worst]:.4g} in place of {expected[wrong][worst]:.4g}"
