"""SiLU, x·σ(x), on float32 matrices, for the networks that audits and maps fit on the CPU."""

import numpy as np

from chainer_acvae.engines.kernels.compiled import loop

LARGEST_EXPONENT = 30  # beyond it the slope is nothing, and its products would be denormal


def silu(h: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Replaces `h` by SiLU of h + bias, and gives the slope there."""
    slope = np.empty_like(h)
    _negate(h, bias, slope)
    np.exp(slope, out=slope)  # NumPy's is vectorised, and Numba's is not
    _finish(h, slope)
    return slope


@loop
def _negate(h: np.ndarray, bias: np.ndarray, negated: np.ndarray) -> None:
    high = h.dtype.type(LARGEST_EXPONENT)
    for i in range(len(h)):
        for j in range(bias.size):
            x = h[i, j] + bias[j]
            h[i, j], negated[i, j] = x, high if x < -high else -high if x > high else -x


@loop
def _finish(h: np.ndarray, odds: np.ndarray) -> None:
    one = h.dtype.type(1)
    h, odds = h.reshape(-1), odds.reshape(-1)
    for i in range(h.size):
        gate = one / (one + odds[i])
        h[i] *= gate
        odds[i] = gate + h[i] * (one - gate)
