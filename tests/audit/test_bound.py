"""The bound on every adversary, against closed forms and over simulated samples."""

import numpy as np
import pytest
from scipy import integrate, stats
from sklearn.metrics import roc_auc_score

from chainer_acvae.auditing.bound import _aucs, _shares, bound, margin, obstacle, training_bound
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.inference.alignment import Quantiles, Shift, Whitening, with_one
from chainer_acvae.inference.posteriors import Posteriors


def rows_of(means, groups, deviation=1.0, steps=()):
    means = np.asarray(means, float).reshape(len(groups), -1)
    given = with_one(np.eye(groups.max() + 1)[groups])
    return Posteriors(means, np.zeros_like(means) + deviation, given, steps)


def test_two_gaussians_give_their_closed_form():
    groups = (np.arange(600) < 200).astype(int)
    found = bound(rows_of(np.outer(groups, [0.6, 0.8]), groups), groups, None, 0)
    assert found.estimate == pytest.approx(stats.norm.cdf(0.5**0.5), abs=0.01)
    spread = (1 / 200 + 1 / 400) * (1 + 1 / 30)  # the rows, and thirty draws of each
    assert found.auc - found.estimate == pytest.approx(np.sqrt(np.log(20) / 2 * spread))
    assert found.shuffled < 0.54


def test_the_best_adversary_is_bayes_rule_and_its_scores_each_groups_auc():
    rng, groups = np.random.default_rng(0), np.arange(9) % 3
    rows = rows_of(40 + rng.standard_normal((9, 2)), groups, rng.uniform(0.3, 2, (9, 2)))
    u = rows.sample(rng)
    densities = stats.norm.pdf(u[:, None], rows.mean, rows.deviation).prod(axis=2)
    expected = densities @ np.eye(3)[groups] / densities.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(_shares(u, rows, (groups,))[0], expected, atol=1e-6)
    aucs = roc_auc_score(groups, expected, multi_class="ovr", average=None)
    assert _aucs(expected, groups) == pytest.approx(aucs)


def test_the_least_noise_is_judged_against_the_widest_axis():
    groups = np.arange(4) % 2
    for least, refused in (0.009, True), (0.011, False):
        rows = rows_of(np.outer(groups, [1_000, 1]), groups, np.array([1, least]))
        assert bool(obstacle(rows, groups)) == refused


@pytest.mark.parametrize("by_map", [False, True])
def test_a_leak_in_the_spread_alone_is_found(by_map):
    """|3a| > |b| for a share (2/π)·arctan 3 of standard normal pairs."""
    groups = np.arange(600) % 2
    stretch = Whitening(np.arange(2), np.array([1.0, 3]).reshape(2, 1, 1))
    noise, steps = (1.0, (stretch,)) if by_map else (1 + 2.0 * groups[:, None], ())
    found = bound(rows_of(np.zeros(600), groups, noise, steps), groups, None, 0)
    assert found.estimate == pytest.approx(2 / np.pi * np.arctan(3), abs=0.01)


def test_a_map_that_undoes_the_difference_leaves_nothing():
    groups = np.arange(600) % 2
    undo = Shift(np.array([[0.0], [5], [0]])), Whitening(np.arange(2), np.c_[[1, 1 / 3]][..., None])
    rows = rows_of(5 * groups, groups, 1 + 2.0 * groups[:, None], undo)
    assert bound(rows, groups, None, 0).estimate == pytest.approx(0.5, abs=0.015)


def test_a_map_that_stretches_unevenly_counts_by_its_slope():
    """One group's positive half is stretched threefold, so it is the rarer just above 0."""
    groups, knots = np.arange(600) % 2, np.array([[-1.0, 0, 1]])
    bend = Quantiles(np.arange(2), knots, np.array([knots, [[-1, 0, 3]]]))
    z = np.random.default_rng(0).standard_normal((2, 100_000))
    u = np.where(z > 0, z * [[1], [3]], z)
    ratio = np.where(u > 0, stats.norm.logpdf(u, scale=3) - stats.norm.logpdf(u), 0)
    expected = stats.mannwhitneyu(ratio[1], ratio[0]).statistic / 100_000**2
    found = bound(rows_of(np.zeros(600), groups, 1.0, (bend,)), groups, None, 0)
    assert found.estimate == pytest.approx(expected, abs=0.01)


def test_three_groups_give_the_auc_of_the_most_exposed():
    groups = np.arange(600) % 3
    apart = stats.norm.cdf(1.5 / 2**0.5)
    found = bound(rows_of(1.5 * (groups == 2), groups), groups, None, 0)
    assert found.estimate == pytest.approx(apart, abs=0.01)
    spread = (1 / 200 + 1 / 400) * (1 + 1 / 30)
    assert found.auc - found.estimate == pytest.approx(np.sqrt(np.log(20) / 2 * spread))


def test_the_best_adversary_need_not_be_linear():
    """One group lies at ±2, and the other at 0; the best score is the distance from 0."""
    groups = np.arange(600) % 2
    rows = rows_of(groups * np.where(np.arange(600) % 4 == 1, 2, -2), groups)
    expected = integrate.quad(lambda t: stats.foldnorm.pdf(t, 2) * stats.halfnorm.cdf(t), 0, 9)[0]
    assert bound(rows, groups, None, 0).estimate == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("rows_each", [1, 25])
def test_it_covers_the_populations_auc(rows_each):
    """Means are N(g, 1) and the noise is N(0, 1), so the best AUC is Φ(½)."""
    rng, truth, subjects = np.random.default_rng(0), stats.norm.cdf(0.5), 40
    whose = np.repeat(np.arange(subjects), rows_each)
    found = []
    for seed in range(100):
        means = rng.normal(np.arange(subjects) % 2)
        rows = rows_of(means[whose], whose % 2)
        found.append(bound(rows, whose % 2, Pair(whose + subjects, whose), seed, draws=400))
    estimates, bounds, _ = np.transpose(found)
    assert estimates.mean() >= truth and (bounds >= truth).mean() >= 0.95
    assert (estimates < truth).mean() > 0.2  # so the margin is needed


def test_the_margin_counts_subjects():
    groups, whose = np.arange(1_000) // 500, np.arange(1_000) // 50
    whose = Pair(whose + 20, whose)
    assert margin(groups, whose, 10**9) == pytest.approx(np.sqrt(np.log(20) / 2 * (2 / 10)))
    # With both groups in each of twenty subjects, a twentieth of the pairs are within one.
    expected = np.sqrt(np.log(20) / 2 * 20 * (2 / 20) ** 2) + 1 / 20
    assert margin(np.arange(1_000) % 2, whose, 10**9) == pytest.approx(expected)


def test_wide_codes_get_a_bound_that_says_nothing():
    rng, groups = np.random.default_rng(0), np.arange(800) % 2
    found = bound(rows_of(rng.standard_normal((800, 20)), groups, 0.1), groups, None, 0)
    assert found.auc == 1 and found.shuffled > 0.99


def test_it_covers_a_population_whose_few_large_subjects_leak():
    """One subject in 50 has 100 rows, and is in plain sight. That is two thirds of all rows."""
    rng, large = np.random.default_rng(0), 2 / (2 + 0.98)
    truth, bounds = 1 - (1 - large) ** 2 / 2, []
    for seed in range(40):
        sizes = np.where(rng.random(300) < 0.02, 100, 1)
        whose = Pair(
            np.repeat(np.arange(60, 300), sizes[60:]), np.repeat(np.arange(60), sizes[:60])
        )
        groups = whose.test % 2
        rows = rows_of((sizes[whose.test] > 1) * (20 * groups - 10), groups)
        bounds.append(bound(rows, groups, whose, seed, draws=400).auc)
    assert np.mean(np.array(bounds) >= truth) >= 0.95


def test_the_training_rows_bound_has_the_margin_of_their_noise_alone():
    groups = (np.arange(600) < 200).astype(int)
    found = training_bound(rows_of(groups, groups), groups, 0)
    assert found.estimate == pytest.approx(stats.norm.cdf(0.5**0.5), abs=0.01)
    spread = (1 / 200 + 1 / 400) / 30
    assert found.auc - found.estimate == pytest.approx(np.sqrt(np.log(20) / 2 * spread))


def test_what_has_no_bound_says_why():
    groups = np.arange(300) % 2
    rows = rows_of(groups, groups)
    assert obstacle(rows, groups) is None
    assert "unknown" in obstacle(None, groups)
    assert "too little noise" in obstacle(rows_of(groups, groups, 1e-9), groups)
    assert "more than 100" in obstacle(rows, np.arange(300))
