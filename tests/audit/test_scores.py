"""Scores against scikit-learn, SciPy, closed forms and simulation."""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from chainer_acvae.auditing.scores import (
    classification_scores,
    predictor_scores,
    quartile_groups,
    regression_scores,
)

Z = stats.norm.ppf(0.975)


def leaky_logits(rng, rows, shares, strength):
    c = rng.choice(len(shares), rows, p=shares)
    return rng.standard_normal((rows, len(shares))) + strength * np.eye(len(shares))[c], c


@pytest.mark.parametrize("shares", [(0.7, 0.3), (0.5, 0.3, 0.15, 0.05)])
def test_classification_scores_are_scikit_learns(shares):
    logits, c = leaky_logits(np.random.default_rng(0), 500, shares, 1.0)
    scores, q = classification_scores(logits, c), special.softmax(logits, axis=1)
    guess = q.argmax(axis=1)
    auc = metrics.roc_auc_score(c, q[:, 1] if len(shares) == 2 else q, multi_class="ovr")
    bound = stats.entropy(np.bincount(c)) - metrics.log_loss(c, q)
    wilson = stats.binomtest((guess == c).sum(), 500).proportion_ci(method="wilson")
    assert scores["accuracy"] == metrics.accuracy_score(c, guess)
    assert scores["accuracy_interval"] == pytest.approx(list(wilson))
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(c, guess))
    assert scores["auc"] == pytest.approx(auc)
    assert scores["mutual_information"] == pytest.approx(bound, abs=1e-5)


def test_intervals_cover_the_closed_forms_95_times_in_100():
    """z ~ N(c, 1), with c = 1 in 30% of the rows; and c = z + noise, for R² = ½."""
    rng, shares = np.random.default_rng(0), np.array([0.7, 0.3])
    threshold = 0.5 + np.log(0.7 / 0.3)
    recalls = np.array([stats.norm.cdf(threshold), stats.norm.sf(threshold - 1)])
    grid = np.linspace(-9, 10, 2001)
    mixture = shares @ stats.norm.pdf(grid - np.array([[0], [1]]))
    truth = {
        "accuracy": shares @ recalls,
        "balanced_accuracy": recalls.mean(),
        "auc": stats.norm.cdf(1 / np.sqrt(2)),
        "mutual_information": np.trapezoid(special.entr(mixture), grid) - stats.norm.entropy(),
        "r2": 0.5,
    }
    covered = dict.fromkeys(truth, 0)
    for _ in range(300):
        c, z = rng.choice(2, 400, p=shares), rng.standard_normal(400)
        scores = regression_scores(z, z + rng.standard_normal(400))
        scores |= classification_scores(np.c_[np.zeros(400), z + c - threshold], c)
        for name, value in truth.items():
            low, high = scores[f"{name}_interval"]
            covered[name] += low <= value <= high
    three_standard_errors = 3 * np.sqrt(300 * 0.95 * 0.05)
    assert covered == pytest.approx(dict.fromkeys(truth, 285), abs=three_standard_errors)


def test_the_p_value_uses_the_spread_of_auc_over_every_shuffle():
    logits, c = leaky_logits(np.random.default_rng(3), 7, (0.4, 0.3, 0.3), 0)[0], np.arange(7) % 3
    logits = 0.01 * (logits + 2 * np.eye(3)[c])  # too timid for the likelihood ratio to decide
    q = special.softmax(logits, axis=1)

    def auc(labels):
        return np.mean([(q[labels == k, k, None] > q[labels != k, k]).mean() for k in range(3)])

    spread = np.std([auc(np.array(shuffle)) for shuffle in set(itertools.permutations(c))])
    expected = 2 * stats.norm.sf((auc(c) - 0.5) / spread)
    assert classification_scores(logits, c)["p_value"] == pytest.approx(expected)


def test_one_exposed_category_among_many_is_beyond_chance():
    rng, c = np.random.default_rng(0), np.arange(2000) % 200
    logits = 0.01 * rng.standard_normal((2000, 200))
    logits[:, 0] = np.where(c == 0, 20, -20)
    scores = classification_scores(logits, c)
    assert scores["auc_interval"][0] < 0.5
    assert scores["p_value"] < 1e-15


def test_auc_sees_through_probabilities_that_round_to_one():
    c = np.arange(40) % 2
    scores = classification_scores(np.c_[np.zeros(40), 900.0 + c], c)
    assert (scores["accuracy"], scores["balanced_accuracy"], scores["auc"]) == (0.5, 0.5, 1)
    assert scores["auc_interval"] == pytest.approx([20 / (20 + Z**2), 1])
    assert np.isfinite(scores["mutual_information"])


def test_regression_scores():
    z, noise = np.random.default_rng(0).standard_normal((2, 300))
    scores, r2 = regression_scores(z, z + noise), metrics.r2_score(z + noise, z)
    assert scores["r2"] == pytest.approx(r2)
    assert scores["mutual_information"] == pytest.approx(-0.5 * np.log(1 - r2))
    assert regression_scores(np.zeros(300), z)["p_value"] == 1


def test_the_parity_gap_is_the_widest_difference_in_rates():
    guesses = np.array([1, 1, 1, 0, 1, 0, 0, 0, 1, 0])
    groups = np.array([0, 0, 0, 0, 1, 1, 1, 1, 2, 2])
    y = np.arange(10) % 2
    assert predictor_scores(np.eye(2)[guesses], y, groups, False)["parity_gap"] == 0.75 - 0.25
    means = np.c_[3.0 * groups, np.ones(10)]
    assert predictor_scores(means, y, groups, True)["parity_gap"] == 6
    one_label = predictor_scores(np.eye(2)[guesses], np.ones(10), groups, False)
    assert one_label == {"parity_gap": 0.5}


def test_quartile_groups_keep_a_very_common_value_apart():
    assert np.unique(quartile_groups(np.arange(100.0)), return_counts=True)[1].tolist() == [25] * 4
    for rare in (-1.0, 1.0):
        groups = quartile_groups(np.r_[np.zeros(90), np.full(10, rare)])
        assert len(set(groups[:90])) == 1 and groups[0] not in groups[90:]
