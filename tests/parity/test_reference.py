"""The reference against mpmath, SciPy and finite differences."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
from scipy import integrate, special, stats

from parity.cases.suite import MIXED, TRAINING, draw_rows, suite, training_case
from parity.checking.tolerances import run
from parity.reference.architecture import layout
from parity.reference.model import Reference
from parity.reference.operations import Operations

ops = Operations()
EXTREMES = [-1000.0, -50.0, -1e-9, 0.0, 3.0, 50.0, 1000.0]


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(60):
        yield


def row(*values):
    return np.array([values], np.float64)


def exactly(value, floor=0.0):
    return pytest.approx(float(value), rel=1e-13, abs=floor)


def central_difference(function, array, direction, step=1e-6):
    return (function(array + step * direction) - function(array - step * direction)) / (2 * step)


@pytest.mark.parametrize("logit", EXTREMES)
@pytest.mark.parametrize("pixel", [0.0, 0.3, 1.0])
def test_bernoulli_is_the_log_of_the_probability(logit, pixel):
    def nll(at):
        on, off = 1 / (1 + mpmath.exp(-at)), 1 / (1 + mpmath.exp(at))
        return -pixel * mpmath.log(on) - (1 - mpmath.mpf(pixel)) * mpmath.log(off)

    value, gradient = ops.bernoulli(row(logit), row(pixel))
    assert value == exactly(nll(mpmath.mpf(logit)), floor=1e-15)
    assert gradient.item() == exactly(mpmath.diff(nll, logit), floor=1e-15)


@pytest.mark.parametrize("logit", EXTREMES)
def test_cross_entropy_is_the_log_of_the_softmax(logit):
    def nll(at):
        return -mpmath.log(mpmath.exp(at) / (mpmath.exp(at) + mpmath.e + mpmath.exp(-2)))

    value, gradient = ops.categorical(row(1, logit, -2), row(0, 1, 0))
    assert value == exactly(nll(mpmath.mpf(logit)), floor=1e-15)
    assert gradient[0, 1] == exactly(mpmath.diff(nll, logit), floor=1e-15)


@pytest.mark.parametrize("ln_var", [-60.0, -1.0, 0.0, 2.0, 60.0])
def test_kl_is_its_integral(ln_var):
    mean, deviation = 1.5, mpmath.exp(mpmath.mpf(ln_var) / 2)

    def log_ratio_times_density(u):  # z = mean + deviation * u
        log_ratio = -mpmath.log(deviation) - u**2 / 2 + (mean + deviation * u) ** 2 / 2
        return mpmath.npdf(u) * log_ratio

    with mpmath.workdps(20):
        integral = mpmath.quad(log_ratio_times_density, [-mpmath.inf, 0, mpmath.inf])
    assert ops.kl(row(mean), row(ln_var))[0] == exactly(integral)


def test_kl_between_gaussians_is_its_integral_in_that_direction():
    q, p = stats.norm(0.4, np.exp(-0.3)), stats.norm(-1.0, np.exp(0.5))
    integral, _ = integrate.quad(lambda z: q.pdf(z) * (q.logpdf(z) - p.logpdf(z)), -12, 12)
    assert ops.gaussian_kl(row(0.4), row(-0.6), row(-1), row(1))[0] == pytest.approx(integral, 1e-9)
    matrix = ops.kl_matrix(row(0.4, -1).T, row(-0.6, 1).T)
    assert matrix[0, 1] == pytest.approx(integral, 1e-9)


def test_terms_are_summed_over_columns_and_averaged_over_rows():
    assert ops.kl(np.ones((3, 20)), np.zeros((3, 20)))[0] == 10
    assert ops.bernoulli(np.zeros((3, 784)), np.ones((3, 784)))[0] == exactly(784 * np.log(2))


def test_a_mixed_likelihood_is_the_sum_of_scipys():
    rng = np.random.RandomState(0)
    output, x = rng.randn(6, 13), draw_rows(rng, MIXED)
    x[:, :2] = x[:, :2].round()
    log_likelihood = (
        stats.bernoulli.logpmf(x[:, :2], special.expit(output[:, :2])).sum()
        + stats.norm.logpdf(x[:, 2:5], output[:, 2:5], np.sqrt(0.01 + np.exp(output[:, 5:8]))).sum()
        + stats.multinomial.logpmf(x[:, 5:7], 1, special.softmax(output[:, 8:10], 1)).sum()
        + stats.multinomial.logpmf(x[:, 7:], 1, special.softmax(output[:, 10:], 1)).sum()
    )
    assert ops.nll(MIXED, output, x)[0] == exactly(-log_likelihood / 6)


@pytest.mark.parametrize("raw", [-60.0, 0.0, 60.0])
def test_the_gaussian_variance_has_a_floor(raw):
    expected = -stats.norm.logpdf(3, 1, np.sqrt(0.01 + np.exp(raw)))
    assert ops.nll(layout(gaussian=1), row(1, raw), row(3))[0] == exactly(expected)


def test_samples_are_stacked_by_draw():
    z, _ = ops.sample(row(0, 10).T, np.log(row(4, 9).T), np.array([[[1], [1]], [[-1], [2]]]))
    assert z.ravel() == pytest.approx([2, 13, -2, 16])


def test_mmd_is_the_mean_over_present_groups_of_three_kernel_means():
    z, labels = np.random.default_rng(0).normal(size=(7, 3)), np.array([0, 3, 3, 1, 0, 3, 3])

    def kernel_mean(left, right):
        return np.mean([np.exp(-np.sum((a - b) ** 2) / 6) for a in left for b in right])

    parts = [(z[labels == group], z[labels != group]) for group in (0, 1, 3)]
    squares = [kernel_mean(a, a) + kernel_mean(b, b) - 2 * kernel_mean(a, b) for a, b in parts]
    assert ops.mmd(z, np.eye(4)[labels])[0] == exactly(np.mean(squares))
    assert ops.mmd(z, np.eye(4)[[2] * 7])[0] == 0


@pytest.mark.parametrize("size", [1e-8, 1.0, 1e8])
def test_adam_follows_its_closed_form(size):
    """The moments as explicit geometric sums, with no recurrence."""
    gradients = size * np.random.default_rng(0).normal(size=12)
    b1, b2 = mpmath.mpf("0.9"), mpmath.mpf("0.999")
    weight, m, v, expected = np.array(0.0), np.array(0.0), np.array(0.0), 0
    for t, gradient in enumerate(gradients, start=1):
        m, v, weight = ops.adam(weight, gradient, m, v, t, 0.001)
        past = [mpmath.mpf(g) for g in gradients[:t][::-1]]
        first = (1 - b1) * sum(b1**age * g for age, g in enumerate(past))
        second = (1 - b2) * sum(b2**age * g**2 for age, g in enumerate(past))
        expected -= mpmath.sqrt(1 - b2**t) / (1 - b1**t) * first / (mpmath.sqrt(second) + 1e-8)
    assert weight == pytest.approx(float(expected) / 1000, rel=1e-12, abs=0)


OPERATIONS = [
    case
    for case in suite()
    if case.name.endswith("64")
    and case.settings["kind"] != "kl_matrix"
    and "trials" in case.settings
]


@pytest.mark.parametrize("case", OPERATIONS, ids=lambda case: case.name)
def test_gradients_of_operations_match_finite_differences(case):
    trial = "three" if case.settings["kind"] == "mmd" else "ordinary"
    upstream = case.inputs.get(f"{trial}/upstream", 1)
    gradients = {n: g for n, g in run(case).items() if n.startswith(f"{trial}/grad/")}
    assert gradients
    for name, gradient in gradients.items():
        key = name.replace("grad/", "")

        def value(array, key=key):
            moved = replace(case, inputs=case.inputs | {key: array})
            return np.sum(run(moved)[f"{trial}/value"] * upstream)

        direction = np.random.default_rng(0).normal(size=gradient.shape)
        slope = central_difference(value, case.inputs[key], direction)
        assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-7, abs=1e-8)


@pytest.mark.parametrize("name", TRAINING)
def test_gradients_of_each_turn_match_finite_differences(name):
    case = training_case(name, "", TRAINING[name][1] | {"steps": 1}, "float64")
    gradients = {key: value for key, value in run(case).items() if "/grad/" in key}
    assert len(gradients) == sum(key.startswith("weight/") for key in case.inputs)
    rng = np.random.default_rng(0)
    for key, gradient in gradients.items():
        turn, parameter = key.split("/grad/")

        def loss(weight, turn=turn, parameter=parameter):
            trace = run(replace(case, inputs=case.inputs | {f"weight/{parameter}": weight}))
            if case.settings["method"] == "xie" and parameter.startswith("encoder/"):
                adversary = case.settings["lambda"] * trace[f"{turn}/adversary/nll"]
                return trace[f"{turn}/predictor/nll"] - adversary
            return trace[f"{turn}/loss"]

        direction = rng.normal(size=gradient.shape)
        slope = central_difference(loss, case.inputs[f"weight/{parameter}"], direction)
        assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-6, abs=1e-7), key


def test_without_censoring_the_adversary_changes_nothing_else():
    class Alone(Reference):
        def adversary_turn(self, step, batch, z):
            pass

    case = training_case("baseline", "", {}, "float64")
    together, alone = run(case), run(case, Alone)
    assert alone and all(np.array_equal(together[name], alone[name]) for name in alone)
