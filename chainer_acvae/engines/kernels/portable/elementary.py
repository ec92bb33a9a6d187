"""exp, log, tanh and Adam's update, line for line as docs/portable.md gives them."""

import math

from chainer_acvae.engines.kernels.compiled import inlined
from chainer_acvae.engines.kernels.portable.vectors import (
    Lanes,
    exponent_field,
    fma,
    if_less,
    low_bits_as_exponent,
    magnitude,
    significand,
    sqrt,
)

LOG2_E, SQRT_2 = 1.4426950408889634, 1.4142135623730951
LN2_HIGH, LN2_LOW = 0.693145751953125, 1.428606765330187e-6
ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a whole number + 127 in the lowest bits
# Anything smaller counts as zero, so that Adam meets no denormal, on which processors crawl.
LEAST_GRADIENT, LEAST_MOMENT = 1 / 2**55, 1 / 2**100


@inlined
def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """s and p such that eˣ = s·(1 + p), where s is a power of two."""
    t = fma(x, LOG2_E, ROUNDER)
    n = t - ROUNDER
    r = fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
    q = fma(fma(fma(fma(fma(1 / 5040, r, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6), r, 1 / 2)
    return low_bits_as_exponent(t), fma(q * r, r, r)


@inlined
def exp(x: Lanes) -> Lanes:
    s, p = _reduced(x)
    return if_less(x, -87, 0, if_less(88, x, math.inf, fma(s, p, s)))


@inlined
def tanh(x: Lanes) -> Lanes:
    a = if_less(10, magnitude(x), 10, magnitude(x))
    s, p = _reduced(a + a)
    e = fma(s, p, s - 1)
    t = e / (e + 2)
    return if_less(x, 0, 0 - t, t)


@inlined
def log(x: Lanes) -> Lanes:
    """For a positive normal number. Infinity and NaN come back as they are."""
    f, e = significand(x), exponent_field(x) - (2**23 + 127)
    f, e = if_less(SQRT_2, f, f * 0.5, f), if_less(SQRT_2, f, e + 1, e)
    g = f - 1
    s = g / (g + 2)
    z = s * s
    r = z * fma(fma(fma(2 / 9, z, 2 / 7), z, 2 / 5), z, 2 / 3)
    return if_less(x, math.inf, fma(e, LN2_HIGH, fma(e, LN2_LOW, fma(s, r - g, g))), x)


@inlined
def sigmoid_error(x: Lanes, logit: Lanes, scale: float) -> Lanes:
    return (1 / (1 + exp(0 - logit)) - x) * scale


@inlined
def adam(g: Lanes, w: Lanes, m: Lanes, v: Lanes, step: tuple) -> tuple[Lanes, Lanes, Lanes]:
    size, rate1, rate2, eps = step
    g = if_less(magnitude(g), LEAST_GRADIENT, 0, g)
    m = fma(rate1, g - m, m)
    m = if_less(magnitude(m), LEAST_MOMENT, 0, m)
    v = fma(rate2, g * g - v, v)
    v = if_less(v, LEAST_MOMENT, 0, v)
    return w - size * m / (sqrt(v) + eps), m, v
