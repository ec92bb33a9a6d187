"""The patient adversaries, and the perceptron and optimiser beneath them."""

import numpy as np
import pytest
from scipy import stats

from chainer_acvae.auditing import patient
from chainer_acvae.auditing.adversaries import AMONG_TEST_ROWS, PATIENT, TWO_LAYERS, attack
from chainer_acvae.auditing.rows import Exposure, Pair
from chainer_acvae.core import F, chainer
from chainer_acvae.engines import soap
from chainer_acvae.engines.perceptron import Perceptron
from chainer_acvae.inference.posteriors import Posteriors

pytestmark = pytest.mark.usefixtures("patience")


def exposure(z, c, train, posteriors=None, **more):
    def divided(rows):
        return Pair(rows[np.arange(train)], rows[np.arange(train, len(c))])

    return Exposure(divided(c), {"sampled": divided(z)}, posteriors and divided(posteriors), **more)


def test_the_perceptron_is_chainers():
    rng = np.random.default_rng(0)
    layers = [rng.standard_normal(shape) for shape in ((4, 5), (6, 7), (8, 2))]
    x, g = rng.standard_normal((600, 3)), rng.standard_normal((600, 2))
    network, variables = Perceptron(layers), [chainer.Variable(a.copy()) for a in (x, *layers)]
    h = variables[0]
    for number, layer in enumerate(variables[1:]):
        h = F.linear(h * F.sigmoid(h) if number else h, layer[:-1].T, layer[-1])
    F.sum(h * g).backward()
    np.testing.assert_allclose(network.infer(x), h.array, atol=1e-10)
    network.forward(x)
    by_layers, by_inputs = network.backward(g)
    for found, expected in zip((by_inputs, *by_layers), variables, strict=True):
        np.testing.assert_allclose(found, expected.grad, atol=1e-8)


def test_soap_descends_a_narrow_valley_that_lies_across_the_axes(monkeypatch):
    rng = np.random.default_rng(0)
    turn = stats.ortho_group.rvs(8, random_state=rng)
    curvature, goal = turn * np.logspace(0, -4, 8) @ turn.T, rng.standard_normal((8, 8))

    def distance_left():
        weights = np.zeros((8, 8))
        optimizer = soap.Soap([weights])
        for step in range(400):
            optimizer.update([curvature @ (weights - goal)], 0.1 * (1 - step / 400))
        return np.linalg.norm(weights - goal) / np.linalg.norm(goal)

    assert distance_left() < 0.05
    monkeypatch.setattr(soap, "LONGEST_SIDE", 0)  # which makes it Adam
    assert distance_left() > 0.25


def test_new_draws_teach_what_one_draw_of_few_rows_cannot():
    """The groups differ in the noise of one axis among thirty. The best AUC is (2/π)·arctan 3."""
    c = np.arange(1_060) % 2
    deviation = np.ones((len(c), 30))
    deviation[:, 0] += 2 * c
    rows = Posteriors(np.zeros_like(deviation), deviation, np.ones((len(c), 1)))
    z = rows.sample(np.random.default_rng(0))
    with_draws, without = (
        attack(PATIENT, exposure(z, c, 60, p), "sampled", 0) for p in (rows, None)
    )
    assert with_draws["auc"] == pytest.approx(2 / np.pi * np.arctan(3), abs=0.04)
    assert without["auc"] < 0.7


def test_it_waits_out_its_patience_and_stops_when_nothing_comes():
    rng = np.random.default_rng(0)
    rows = exposure(rng.standard_normal((400, 2)), rng.integers(2, size=400), 200)
    found = attack(PATIENT, rows, "sampled", 0)
    assert 170 <= found["steps"] < 500 and not found["still_gaining"]
    assert found["mutual_information"] > -0.03  # it does not trust what it has learnt by heart
    assert patient.size_for(55_000).patience * patient.size_for(55_000).batch_size > 70 * 55_000


@pytest.mark.slow
def test_it_finds_a_fine_pattern_that_a_quick_network_misses():
    rng = np.random.default_rng(0)
    z = rng.uniform(-1, 1, (9_000, 6))
    rows = exposure(z, (z[:, :5] > 0).sum(axis=1) % 2, 8_000)
    quick, slow = (attack(each, rows, "sampled", 0)["auc"] for each in (TWO_LAYERS, PATIENT))
    assert slow > 0.97 and slow > quick


def test_a_leak_that_the_training_rows_do_not_show_is_found_among_the_test_rows(monkeypatch):
    monkeypatch.setattr(patient, "MOST_STEPS", 100)
    rng, c = np.random.default_rng(0), np.arange(2_100) % 2
    z = rng.standard_normal((len(c), 2))
    z[100:, 0] += 2 * c[100:]
    found = attack(AMONG_TEST_ROWS, exposure(z, c, 100), "sampled", 0)
    assert found["auc"] == pytest.approx(stats.norm.cdf(2**0.5), abs=0.025)
    assert found["test_rows"] == 1_000
    assert attack(AMONG_TEST_ROWS, exposure(z, c, 101), "sampled", 0) is None
