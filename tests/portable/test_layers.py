"""Whatever the shape, sparsity and layout, a layer has the bits of the specification."""

import numpy as np
import pytest

from chainer_acvae.core import L, chainer, to_host
from chainer_acvae.engines.kernels.portable import portable_kernels

F32 = np.float32
STEP = tuple(map(F32, (0.01, 0.1, 0.001, 1e-8)))


def fma(a, b, c):
    """Rounded to odd in binary64, so that the second rounding is the right one."""
    product, c = np.float64(a) * np.float64(b), np.float64(c)
    total = product + c
    late = total - product
    error = (product - (total - late)) + (c - late)
    inexact_and_even = (error != 0) & (total.view("i8") % 2 == 0)
    return F32(np.where(inexact_and_even, np.nextafter(total, np.copysign(np.inf, error)), total))


def dot(a, b):
    total = np.zeros((len(a), b.shape[1]), F32)
    for column, row in zip(a.T, b, strict=True):
        total = fma(column[:, None] * np.ones_like(total), row, total)
    return total + F32(0)


def adam(g, w, m, v):
    size, rate1, rate2, eps = STEP
    g = np.where(abs(g) < 2**-55, F32(0), g)
    m, v = fma(rate1, g - m, m), fma(rate2, g * g - v, v)
    m, v = np.where(abs(m) < 2**-100, F32(0), m), np.where(v < 2**-100, F32(0), v)
    return w - size * m / (np.sqrt(v) + eps), m, v


def assert_bits(found, expected):
    np.testing.assert_array_equal(to_host(found).view("i4"), expected.view("i4"))


@pytest.mark.parametrize("lit", [1, 0.15], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "scale"),
    [
        (1, 1, 1, 1),
        (2, 64, 128, 1),
        (7, 97, 17, 1),
        (65, 33, 49, 1),
        (129, 16, 113, 1),
        (33, 130, 290, 1),
        (131, 200, 330, 1),  # enough for the other threads
        (9, 70, 70, 1e-21),  # the products are denormal, or zeros of either sign
    ],
)
def test_forward_backward_and_adam(kernels, place, rows, inputs, outputs, scale, lit):
    rng = np.random.default_rng(0)
    W, gy = (F32(scale * rng.normal(size=s)) for s in ((outputs, inputs), (rows, outputs)))
    x = F32(scale * rng.uniform(-1, 1, (rows, inputs)) * (rng.random((rows, inputs)) < lit))
    b = F32(rng.normal(size=outputs) * (scale == 1))
    layer = L.Linear(inputs, outputs, initialW=W, initial_bias=b).to_device(place)
    chainer.optimizers.Adam().setup(layer)
    expected = []
    for parameter, g in (layer.W, dot(gy.T, x)), (layer.b, dot(np.ones((1, rows), F32), gy)[0]):
        m, v = F32(scale * rng.normal(size=g.shape)), F32(scale * rng.random(g.shape))
        expected.append((parameter, adam(g, to_host(parameter.array), m, v)))
        parameter.update_rule._state = {"m": place.send(m), "v": place.send(v)}
    y, gx = dot(x, W.T) + b, dot(gy, W)

    for order in "FC":
        given, above = (place.xp.asarray(each, order=order) for each in (x, gy))
        assert_bits(kernels.linear(given, layer, False), y)
        assert_bits(kernels.linear_backward(above, layer, None), gx)
        assert_bits(kernels.linear_backward(above, layer, given), gx * (1 - x * x))
    kernels.learn(given, layer, above, (place.send(np.array(STEP[0]))[()], *STEP[1:]))
    for parameter, (w, m, v) in expected:
        assert_bits(parameter.array, w)
        assert_bits(parameter.update_rule.state["m"], m)
        assert_bits(parameter.update_rule.state["v"], v)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sum_adds_by_rising_index(kernels, place, axis):
    x = F32(np.random.default_rng(0).normal(size=(70, 9)) * 1e-38)
    x[::2] *= F32(1e3)
    assert_bits(kernels.sum(place.send(x), axis), np.cumsum(x, axis, F32).take(-1, axis))


def test_a_caller_may_hand_over_an_array_that_is_read_only():
    x = np.broadcast_to(F32(2), (3, 4))
    assert (portable_kernels(np, 1).linear(x, L.Linear(4, 1, initialW=1), False) == 8).all()


@pytest.mark.parametrize("width", [1, 15, 16, 17, 31, 32])
def test_on_a_cpu_a_result_written_into_some_columns_leaves_the_others(width):
    x = np.arange(3 * width, dtype=F32).reshape(3, width)
    whole, expected = np.full((2, 3, 40), -1, F32)
    (portable_kernels(np, threads=1).Formula.of(x) * 2).write(whole[:, 2 : 2 + width])
    expected[:, 2 : 2 + width] = 2 * x
    assert_bits(whole, expected)
