"""The scores' intervals and p-values, against their definitions, on one sample each."""

import numpy as np
import pytest
from scipy import special, stats

from chainer_acvae.auditing.scores import (
    Subjects,
    classification_scores,
    predictor_scores,
    regression_scores,
)

Z = stats.norm.ppf(0.975)


def sample(groups, strength=1.0, rows=120):
    rng = np.random.default_rng(0)
    c = rng.choice(groups, rows, p=np.arange(1, groups + 1) / sum(range(groups + 1)))
    return rng.standard_normal((rows, groups)) + strength * np.eye(groups)[c], c


def assert_wilsons(scores, name, variance):
    """Each end is Z standard errors away, by the variance that a share has at that end."""
    share, ends = scores[name], np.array(scores[f"{name}_interval"])
    errors = np.sqrt(variance * ends * (1 - ends) / (share * (1 - share)))
    np.testing.assert_allclose((ends - share) / errors, [-Z, Z], rtol=1e-6)


def auc_influences(logits, c):
    """DeLong's, from every pair of rows."""
    log_q, influences = special.log_softmax(logits, axis=1), np.zeros(len(c))
    for k, scores in enumerate(log_q.T):
        wins = scores[c == k, None] > scores[c != k]
        influences[c == k] += (wins.mean(axis=1) - wins.mean()) / wins.shape[0]
        influences[c != k] += (wins.mean(axis=0) - wins.mean()) / wins.shape[1]
    return influences / logits.shape[1]


@pytest.mark.parametrize("groups", [2, 3])
def test_the_intervals_of_independent_rows(groups):
    logits, c = sample(groups)
    scores, hits = classification_scores(logits, c), logits.argmax(axis=1) == c
    wilson = stats.binomtest(hits.sum(), len(c)).proportion_ci(method="wilson")
    assert scores["accuracy_interval"] == pytest.approx(wilson)
    recalls = sum(hits[c == k].var() / (c == k).sum() for k in range(groups)) / groups**2
    assert_wilsons(scores, "balanced_accuracy", recalls)
    assert_wilsons(scores, "auc", np.square(auc_influences(logits, c)).sum())
    gains = np.log(special.softmax(logits, axis=1)[range(120), c] / np.bincount(c)[c] * 120)
    expected = stats.norm.interval(0.95, gains.mean(), stats.sem(gains))
    assert scores["mutual_information_interval"] == pytest.approx(expected, abs=1e-4)


def test_a_perfect_score_is_as_sure_as_its_smallest_group_allows():
    logits, c = sample(2, 20)
    scores, fewest = classification_scores(logits, c), int((c == 0).sum())
    low = stats.binomtest(fewest, fewest).proportion_ci(method="wilson").low
    assert scores["auc_interval"] == scores["balanced_accuracy_interval"]
    assert scores["auc_interval"] == pytest.approx([low, 1])


@pytest.mark.parametrize(("rows_each", "surest"), [(None, 360), (10, 4), (8, 360)])
def test_a_nearly_perfect_auc_is_no_surer_than_a_share(rows_each, surest):
    """Subjects of ten rows have one value each, and those of eight do not."""
    c = (np.arange(120) >= 40).astype(int)
    c[-3:] = rows_each != 8
    order = np.argsort(np.argsort(c, kind="stable"))
    order[order == (c == 0).sum()] -= 2  # so that a pair or two are out of order
    subjects = rows_each and np.arange(120) // rows_each
    scores = classification_scores(np.c_[0 * c, order], c, subjects)
    assert_wilsons(scores, "auc", scores["auc"] * (1 - scores["auc"]) / surest)


@pytest.mark.parametrize("one_value_each", [False, True])
def test_subjects_give_students_interval_of_their_means(one_value_each):
    rng, names = np.random.default_rng(0), np.arange(60) // 5
    c = names % 3 if one_value_each else np.arange(60) % 3
    values = rng.standard_normal(12)[names] + rng.standard_normal(60)
    means, freedom = values.reshape(12, 5).mean(axis=1), 9 if one_value_each else 11
    expected = stats.t.ppf(0.975, freedom) * stats.sem(means, ddof=12 - freedom)
    found = Subjects(names, c).variance((values - values.mean()) / 60)
    assert Z * found**0.5 == pytest.approx(expected)


def test_a_subject_counts_once_however_many_rows_it_has():
    names, c = np.array([0, 0, 0, 0, 1, 2, 2]), np.array([0, 0, 0, 0, 1, 1, 1])
    whose, q = Subjects(names, c), np.array([0.5, 0.5, 0.5, 0.5, 0.9, 0.8, 0.2])
    assert whose.in_smallest(c) == 1
    assert whose.log_ratio(np.log(q), c) == pytest.approx(np.log(0.5 * 0.9 * 0.4 / (4 / 27)))
    assert whose.p_value(np.array([1, 1, 1, 0, 0, 2, 2])) == pytest.approx(stats.norm.sf(7 / 5))
    assert whose.p_value(np.zeros(7)) == 1


def test_copies_of_a_subjects_row_make_no_score_surer():
    logits, c = sample(2, rows=40)
    copies = np.repeat(np.arange(40), 9)
    once, often = (classification_scores(logits[n], c[n], n) for n in (np.arange(40), copies))
    for name in "accuracy_interval", "balanced_accuracy_interval", "p_value":
        assert often[name] == pytest.approx(once[name], rel=0.01)


def test_the_interval_of_r2_is_the_jackknifes():
    rng = np.random.default_rng(0)
    predicted = 5 + 3 * rng.standard_normal(1_500)
    c = predicted + 2 * rng.standard_normal(1_500)
    left_out = ((np.delete(predicted, n), np.delete(c, n)) for n in range(len(c)))
    error = np.std([1 - np.square(a - b).mean() / b.var() for a, b in left_out]) * 1_499**0.5
    scores = regression_scores(predicted, c)
    expected = scores["r2"] + Z * error * np.array([-1, 1])
    assert scores["r2_interval"] == pytest.approx(expected, abs=2e-4)


def test_the_p_value_of_r2_counts_subjects_and_ignores_the_nuisances_level():
    rng, names = np.random.default_rng(1), np.arange(200) // 20
    predicted, rest = rng.standard_normal((2, 10))
    c = 50 + predicted + rest
    terms = (stats.rankdata(predicted) - 5.5) * (c - c.mean())
    expected = stats.norm.sf(terms.sum() / np.linalg.norm(terms))
    assert regression_scores(predicted[names], c[names], names)["p_value"] == pytest.approx(
        expected
    )


def test_a_predictor_is_scored_and_its_parity_gap_is_that_of_the_class_that_differs_most():
    guesses, groups = np.array([2, 2, 2, 1, 1, 1, 0, 0]), np.arange(8) // 4
    outputs = np.eye(3)[guesses]
    found = predictor_scores(outputs, np.array([2, 2, 1, 1, 1, 1, 0, 2]), groups, False)
    assert (found["accuracy"], found["parity_gap"]) == (0.75, 0.75)
    assert predictor_scores(outputs, np.ones(8), groups, True) == {"parity_gap": 0.5}
