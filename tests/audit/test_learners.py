"""Each adversary's own rules: its recipe, when it stops, and how sure it is."""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats

from chainer_acvae.auditing import adversaries, mixtures, patient, training, trees
from chainer_acvae.auditing.adversaries import PATIENT, Adversary, attack, outputs_of
from chainer_acvae.auditing.kept import kept
from chainer_acvae.auditing.rows import Exposure, Labels, Pair
from chainer_acvae.data import Column
from chainer_acvae.inference.posteriors import Posteriors

RNG = np.random.default_rng


def shifted(classes, rows=3_000, shift=1.5):
    """A task, and the best outputs: the log odds of unequal groups, or a value's expectation."""
    rng = RNG(0)
    c = (rng.random(rows + 500) < 0.2) * 1 if classes else 3 + rng.standard_normal(rows + 500)
    z = (shift * c + rng.standard_normal(len(c)))[:, None]
    task = Labels(Pair(c[:rows], c[rows:]), not classes, "s", 0).task(Pair(z[:rows], z[rows:]))
    if classes:
        return task, shift * (task.test[:, 0] - shift / 2) + np.log(0.2 / 0.8)
    return task, shift * (task.test[:, 0] - 3 * shift) / (shift**2 + 1)


def distance(outputs, best):
    if outputs.shape[1] == 1:
        return np.abs(outputs[:, 0] - best).mean() / 3
    return np.abs(special.softmax(outputs, axis=1)[:, 1] - special.expit(best)).mean()


@pytest.mark.parametrize("classes", [2, 0])
@pytest.mark.parametrize("shift", [1.5, 0])
@pytest.mark.parametrize("name", ["trees", "extra", "mlp", "patient", "mixtures"])
def test_it_is_about_as_sure_as_bayes_rule(monkeypatch, name, shift, classes):
    monkeypatch.setattr(trees, "EXTRA_TREES", 10)
    monkeypatch.setattr(trees, "MAX_ROUNDS", 40)
    monkeypatch.setattr(training, "STEPS", 150)
    monkeypatch.setattr(patient, "MOST_STEPS", 100)
    task, best = shifted(classes, shift=shift)
    if name in ("patient", "mixtures"):
        outputs = (network := patient.train_patiently(task, RNG(0))).outputs
        if name == "mixtures" and classes:
            outputs = mixtures.with_mixtures(task, network, RNG(0))
    else:
        outputs = outputs_of(Adversary("strict", name, 1 if name == "mlp" else None), task, 0)
    # Full-grown trees follow single rows, however little they are trusted.
    assert distance(outputs, best) < (0.15 if name == "extra" and shift else 0.05)


@pytest.mark.parametrize(
    ("adversary", "recipe", "whitened"),
    [
        (("paper", "mlp", 3), ((64, 64, 64), True, 1e-3, True), None),
        (("strict", "mlp", 0), ((), True, 1e-2, False), True),
        (("strict", "mlp", 2), ((64, 64), True, 1e-2, False), False),
        (("strict", "wide", 2), ((256, 256), False, 3e-3, False), True),
    ],
)
def test_each_network_has_the_recipe_that_the_manual_gives(
    monkeypatch, adversary, recipe, whitened
):
    monkeypatch.setattr(adversaries, "network_outputs", lambda *given: given)
    z, c = RNG(0).standard_normal((80, 2)) @ [[3, 3], [0, 1]], np.arange(80) % 2
    task = Labels(Pair(c, c), False, "s", 0).task(Pair(z, z))
    found, given, _ = outputs_of(Adversary(*adversary), task, 0)
    assert found == training.Recipe(*recipe) and (given is task) == (whitened is None)
    assert (abs(np.corrcoef(given.fit.T)[0, 1]) < 1e-6) == bool(whitened)


@pytest.mark.parametrize("published", [False, True])
def test_a_quick_network_keeps_its_best_weights_and_waits_out_its_patience(monkeypatch, published):
    """From the 41st step on, every gradient is turned round."""
    monkeypatch.setattr(training, "PATIENCE", 40)
    monkeypatch.setattr(training, "PUBLISHED_PATIENCE", 80)
    steps, gradient = [], training.loss_and_gradient

    def spoilt(outputs, c, absolute):
        loss, errors = gradient(outputs, c, absolute)
        steps.extend([0] * (len(c) == training.BATCH_SIZE))
        return loss, errors * (1 if len(steps) <= 40 else -100)

    monkeypatch.setattr(training, "loss_and_gradient", spoilt)
    task, best = shifted(2)
    outputs = training.network_outputs(training.Recipe((), False, 0.1, published), task, RNG(0))
    assert stats.pearsonr(np.diff(outputs)[:, 0], best).statistic > 0.99
    assert 15 <= len(steps) - (80 if published else 40) <= 44


def test_the_patient_network_averages_its_weights_keeps_the_best_and_then_waits(monkeypatch):
    """Its bias jitters about the right one. After 200 steps its slope is turned round."""

    class Scripted:
        def __init__(self, layers, decay):
            (self.slope, self.bias), self.steps = layers[0], 0

        def update(self, gradients, rate):
            self.steps += 1
            # On whitened codes, Bayes' rule has a slope of 1.75 and a bias of −0.675.
            self.slope[1] = min(1, self.steps / 150) * 1.75 if self.steps <= 200 else -5
            self.bias[1] = -0.675 + (1.5 if self.steps % 8 else -1.5)

    monkeypatch.setattr(patient, "Soap", Scripted)
    monkeypatch.setattr(patient, "LAYERS", 0)
    monkeypatch.setattr(patient, "MOST_STEPS", 2_000)
    monkeypatch.setattr(patient, "size_for", lambda rows: patient.Size(0, 32, 300))
    task, best = shifted(2)
    found = patient.train_patiently(task, RNG(0))
    assert distance(found.outputs, best) < 0.06 and not found.still_gaining
    assert 50 + 300 < found.steps < 200 + 300 + 100  # its last gain, its patience, a check


@pytest.mark.parametrize("kind", ["sampled", "mean"])
def test_only_sampled_codes_are_drawn_anew_by_the_network_and_the_mixtures(monkeypatch, kind):
    """The given codes are noise, and the posteriors tell the groups apart."""
    c, noise = np.arange(300) % 2, RNG(0).standard_normal((300, 1))
    rows = Posteriors(4.0 * c[:, None] - 2, np.full((300, 1), 0.5), np.ones((300, 1)))
    exposure = Exposure(Pair(c, c), {kind: Pair(noise, rows.sample(RNG(1)))}, Pair(rows, rows))
    task = exposure.labels(0).task(exposure.codes[kind], exposure.posteriors).whitened()
    densities = mixtures.log_densities(task, task.test, RNG(0))
    assert (densities.argmax(axis=1) == c[:, None]).mean() > 0.99
    monkeypatch.setattr(adversaries, "can_model", lambda task: False)
    assert (attack(PATIENT, exposure, kind, 0)["mutual_information"] > 0.6) == (kind == "sampled")


def test_mixtures_come_near_the_density_of_overlapping_clusters(monkeypatch):
    monkeypatch.setattr(mixtures, "MOST_MIXTURES", 3)
    monkeypatch.setattr(mixtures, "COMPONENTS_PER_AXIS", 4)
    rng, c = RNG(0), np.arange(4_400) % 2
    wide = rng.random(len(c)) < 0.3
    z = np.where(wide, rng.normal(1.5, 1, len(c)), rng.normal(-0.5, 0.3, len(c)))[:, None]
    task = Labels(Pair(c[:4_000], c[4_000:]), False, "s", 0).task(Pair(z[:4_000], z[4_000:]))
    truth = np.log(
        0.3 * stats.norm.pdf(task.test, 1.5) + 0.7 * stats.norm.pdf(task.test, -0.5, 0.3)
    )
    found = mixtures.log_densities(task, task.test, rng)[..., -1] - 0.5 * np.log(2 * np.pi)
    assert np.abs(found - truth).mean() < 0.08


def test_the_probe_that_does_best_on_the_validation_rows_says_what_is_kept(hasty):
    z = RNG(0).uniform(-1, 1, (600, 1))
    y = np.abs(z[:, 0])
    codes, values = {"sampled": Pair(z[:400], z[400:])}, Pair(y[:400], y[400:])
    found = kept(codes, values, Column("y", "gaussian"), 0, iter)
    assert found["majority_share"] is None and found["results"][0]["r2"] > 0.99
    for constant in Pair(0 * values.train, values.test), Pair(values.train, 0 * values.test):
        assert kept(codes, constant, Column("y", "gaussian"), 0, iter) is None


def test_mixtures_that_know_nothing_leave_the_networks_odds_of_unequal_groups_alone():
    task, best = shifted(2)
    known = 1.5 * (task.validation[:, 0] - 0.75) + np.log(0.2 / 0.8)
    noise = [RNG(1).standard_normal(rows.shape) for rows in (task.fit, task.validation, task.test)]
    validation = noise[1], task.validation_c, np.c_[0 * known, known]
    network = patient.Trained(np.c_[0 * best, best], 0, False, validation)
    blind = dataclasses.replace(task, fit=noise[0], validation=noise[1], test=noise[2])
    assert distance(mixtures.with_mixtures(blind, network, RNG(0)), best) < 0.02


@pytest.mark.parametrize("published", [False, True])
def test_each_pass_has_a_new_order_and_only_the_strict_rate_falls(monkeypatch, published):
    monkeypatch.setattr(training, "STEPS", 8)
    batches, rates, start = [], [], training.initial_network

    def watched(*given):
        network, weights = start(*given)
        forward = network.forward
        network.forward = lambda z, learns=True: (learns and batches.append(z)) or forward(z)
        weights.update = lambda: rates.append(weights.update_rule.hyperparam.alpha)
        return network, weights

    monkeypatch.setattr(training, "initial_network", watched)
    training.network_outputs(training.Recipe((), False, 8, published), shifted(2, 94)[0], RNG(0))
    first, second = np.reshape(batches, (2, 80))
    assert sorted(first) == sorted(second) and list(first) != list(second)
    assert rates == ([8] * 8 if published else [8, 7, 6, 5, 4, 3, 2, 1])
