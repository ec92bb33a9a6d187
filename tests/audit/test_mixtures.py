"""The patient adversary's Gaussian mixtures, and its vote."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from chainer_acvae.auditing import mixtures, patient
from chainer_acvae.auditing.adversaries import CLUSTERS, PATIENT, attack
from chainer_acvae.auditing.rows import Exposure, Labels, Pair
from chainer_acvae.inference.alignment import Shift, with_one
from chainer_acvae.inference.posteriors import Posteriors


def task_of(z, c, train):
    return Labels(Pair(c[:train], c[train:]), False, "s", 0).task(Pair(z[:train], z[train:]))


def test_the_first_family_is_one_gaussian_for_each_group():
    rng, c = np.random.default_rng(0), np.arange(8_200) % 2
    groups = [
        stats.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]]),
        stats.multivariate_normal([1, -1], [[2, -0.5], [-0.5, 0.5]]),
    ]
    z = np.where(c[:, None], *(group.rvs(len(c), rng) for group in reversed(groups)))
    task = task_of(z, c, 8_000)
    found = mixtures.log_densities(task, task.test, rng, 0)[..., 0] - np.log(2 * np.pi)
    for group in 0, 1:
        own = task.fit[task.fit_c == group]
        fitted = stats.multivariate_normal(own.mean(axis=0), np.cov(own.T))
        np.testing.assert_allclose(found[:, group], fitted.logpdf(task.test), rtol=0.005)


def test_mixtures_find_clusters_that_a_hasty_network_misses(monkeypatch):
    """The groups take turns along a line, in clusters eight deviations apart."""
    monkeypatch.setattr(patient, "MOST_STEPS", 8)
    rng = np.random.default_rng(0)
    cluster = rng.integers(8, size=1_500)
    z, c = rng.standard_normal((len(cluster), 2)) + 8 * cluster[:, None] * [1, 0], cluster % 2
    codes = Pair(z[:1_000], z[1_000:])
    rows = Exposure(Pair(c[:1_000], c[1_000:]), {"sampled": codes, "mean": codes})
    with_them, without = (attack(PATIENT, rows, kind, 0) for kind in ("sampled", "mean"))
    assert with_them["mixtures"] and with_them["accuracy"] > 0.99
    assert not without["mixtures"] and without["accuracy"] < 0.7


def test_the_vote_weighs_each_member_by_what_it_knows():
    """The network and the codes each see the group through noise of their own, and the network is
    five times too sure. The best AUC of two such readings is Φ(√2 · 1/√2)."""
    rng, c = np.random.default_rng(0), np.arange(12_000) % 2
    z, seen = (c[:, None] + rng.standard_normal((len(c), 1)) for _ in range(2))
    logits, held = 5 * np.hstack([0 * seen, seen - 0.5]), np.arange(4_000, 8_000)
    task = task_of(z, c, 4_000)
    whitened = (z[held] - task.fit.mean()) / task.fit.std()
    network = patient.Trained(logits[4_000:], 0, False, (whitened, c[held], logits[held]))
    voted = mixtures.with_mixtures(task, network, rng, 0)[4_000:]
    found = roc_auc_score(c[8_000:], voted[:, 1] - voted[:, 0])
    assert found == pytest.approx(stats.norm.cdf(1), abs=0.015)


@pytest.mark.parametrize("width, continuous", [(33, False), (2, True)])
def test_wide_codes_and_continuous_nuisances_get_the_network_alone(width, continuous):
    z, c = np.random.default_rng(0).standard_normal((80, width)), np.arange(80) % 2
    rows = Exposure(Pair(c[:60], c[60:]), {"sampled": Pair(z[:60], z[60:])}, continuous=continuous)
    assert not attack(PATIENT, rows, "sampled", 0)["mixtures"]


def test_constant_codes_and_a_group_of_one_row_give_finite_scores():
    c = np.append(2, np.arange(79) % 2)
    rows = Exposure(Pair(c[:60], c[60:]), {"sampled": Pair(np.ones((60, 2)), np.ones((20, 2)))})
    assert attack(PATIENT, rows, "sampled", 0)["auc"] == 0.5


def clusters_auc(means, c, deviation, steps=()):
    """The first half of the rows are labelled."""
    rng, halves = np.random.default_rng(1), np.split(np.arange(len(c)), 2)
    rows = Posteriors(means, np.full_like(means, deviation), with_one(np.eye(2)[c]), steps)
    posteriors = Pair(*(rows[half] for half in halves))
    codes = {"sampled": Pair(*(part.sample(rng) for part in posteriors))}
    exposure = Exposure(Pair(*(c[half] for half in halves)), codes, posteriors)
    return attack(CLUSTERS, exposure, "sampled", 0)["auc"]


def test_a_small_groups_thin_cluster_is_found():
    """Most of one group, and few of the other, lie in a plane, as filled rows do. Whether a row
    does is all that can be known, which gives an AUC of ½ + (0.7 − 0.05) / 2."""
    rng, c = np.random.default_rng(0), np.r_[np.arange(2_000) % 20 == 0, np.arange(2_000) % 2]
    means = rng.standard_normal((len(c), 8))
    means[rng.random(len(c)) < np.where(c, 0.7, 0.05), :3] = 0
    assert clusters_auc(means, c, 0.03) == pytest.approx(0.825, abs=0.03)


def test_what_a_map_writes_into_a_small_groups_codes_is_read():
    """The groups are alike until the map moves one by a deviation, which gives Φ(1 / √2). Its 20
    rows could not show that direction among 12."""
    rng, c = np.random.default_rng(0), np.r_[np.arange(2_000) % 100 == 0, np.arange(2_000) % 2]
    moves = np.zeros((3, 12))
    moves[1, 0] = 1
    found = clusters_auc(0.6 * rng.standard_normal((len(c), 12)), c, 0.8, (Shift(moves),))
    assert found == pytest.approx(stats.norm.cdf(0.5**0.5), abs=0.03)
