"""Our exp, log and tanh are as close to mpmath's as docs/portable.md says."""

import mpmath
import numpy as np
import pytest

from chainer_acvae.core import L, to_host

rng = np.random.default_rng(0)
TINY = np.finfo("float32").smallest_normal


def spread(low, high, count=4000):
    return np.exp(rng.uniform(np.log(low), np.log(high), count))


# The arguments, and the largest error in units in the last place.
FUNCTIONS = {
    "exp": ([rng.uniform(-87, 88, 4000), spread(1e-9, 2), -spread(1e-9, 2), [-87, 88, 0]], 1.1),
    "log": ([spread(TINY, 3e38), rng.uniform(0.5, 2, 8000), [TINY, 1 + 2**-23, 1 - 2**-24]], 1.1),
    "tanh": ([spread(1e-44, 1e3), -spread(1e-3, 12), rng.uniform(0, 1, 4000)], 2.6),
}


@pytest.fixture
def apply(kernels, place):
    def applied(name, values):
        x = place.send(np.asarray(values, "float32")[:, None])
        if name != "tanh":
            return to_host(getattr(kernels, name)(x))[:, 0]
        identity = L.Linear(1, 1, initialW=1).to_device(place)
        return to_host(kernels.linear(x, identity, True))[:, 0]

    return applied


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_error_against_mpmath(apply, name):
    parts, bound = FUNCTIONS[name]
    x = np.concatenate(parts).astype("float32")
    with mpmath.workprec(80):
        exact = np.array([float(getattr(mpmath, name)(value)) for value in x.tolist()])
    unit = np.spacing(np.abs(exact).astype("float32")).astype("float64")
    assert (np.abs(apply(name, x) - exact) / unit).max() <= bound


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [-np.inf, -87.1, -0.0, 88.1, np.inf, np.nan], [0, 0, 1, np.inf, np.inf, np.nan]),
        ("log", [1, np.inf, np.nan], [0, np.inf, np.nan]),
        ("tanh", [-1e30, -10, 0, 10, 1e30, np.nan], [-1, -1, 0, 1, 1, np.nan]),
    ],
)
def test_the_ends_are_exact_and_a_diverged_run_stays_so(apply, name, x, expected):
    np.testing.assert_array_equal(apply(name, x), expected)
