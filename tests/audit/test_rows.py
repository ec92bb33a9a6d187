"""Which rows an adversary learns from and is scored on. A row's code is its own number."""

import numpy as np
import pytest

from chainer_acvae.auditing import rows as module
from chainer_acvae.auditing.rows import Exposure, Labels, Pair, majority_share, validation_rows
from chainer_acvae.inference.posteriors import Posteriors


def numbered(train, test, subjects=None):
    numbers = Pair(*np.split(np.arange(len(train) + len(test))[:, None] * 1.0, [len(train)]))
    posteriors = Pair(*(Posteriors(part, 0 * part, 1 + 0 * part) for part in numbers))
    return Exposure(Pair(train, test), {"sampled": numbers}, posteriors, subjects)


def sides(whole, shown):
    """The numbers of its training and its test rows, whose labels must have come with them."""
    numbers = [part[:, 0].astype(int) for part in shown.codes["sampled"]]
    for side, own in enumerate(numbers):
        assert list(shown.c[side]) == list(np.concatenate(whole.c)[own])
        assert list(shown.posteriors[side].mean[:, 0]) == list(own)
    return numbers


def test_codes_are_standardised_and_whitened_by_the_rows_that_are_fitted():
    rng = np.random.default_rng(0)
    z = rng.standard_normal((300, 2)) @ [[5, 4], [0, 0.1]] + 7
    task = Labels(Pair(z[:200, 0], 9 + 3 * z[200:, 0]), True, "s", 0).task(Pair(z[:200], z[200:]))
    expected = (task.test - task.fit.mean(axis=0)) / task.fit.std(axis=0)
    np.testing.assert_allclose(task.standardised().test, expected)
    np.testing.assert_allclose(np.cov(task.whitened().fit.T, bias=True), np.eye(2), atol=1e-9)
    known = np.r_[task.fit_c, task.validation_c]
    assert (known.mean(), known.std()) == pytest.approx((0, 1))


def test_new_draws_are_of_the_rows_to_fit_and_then_of_the_validation_rows():
    subjects = Pair(np.arange(120) // 4, 50 + np.arange(20))
    rows = numbered(subjects.train % 2, np.arange(20) % 2, subjects)
    labels = rows.labels(0)
    task = labels.task(rows.codes["sampled"], rows.posteriors)
    drawn = task.redraw(np.arange(120), np.random.default_rng(0))
    np.testing.assert_array_equal(drawn, np.vstack([task.fit, task.validation]))
    assert not set(task.fit[:, 0] // 4) & set(task.validation[:, 0] // 4)
    assert labels.subjects is subjects.test


@pytest.mark.parametrize("rows_each", [1, 5])
def test_half_of_the_test_rows_or_subjects_teach_and_the_others_score(monkeypatch, rows_each):
    monkeypatch.setattr(module, "ROWS_TO_HALVE", 100)
    whose = np.arange(100) // rows_each
    subjects = Pair(np.arange(-30, 0), whose) if rows_each > 1 else None
    whole = numbered(np.arange(30) % 2, whose % 2, subjects)
    taught, scored = (own - 30 for own in sides(whole, whole.among_test_rows(0)))
    assert sorted([*taught, *scored]) == list(range(100)) and (whose[taught] % 2).sum() == 25
    assert not set(whose[taught]) & set(whose[scored])


@pytest.mark.parametrize(
    ("subjects", "whole_subjects"), [(None, False), (np.arange(24) // 2, True), ("groups", False)]
)
def test_an_adversary_meets_new_groups_in_half_of_the_test_rows(subjects, whole_subjects):
    """Of the training rows, it keeps only those of group 1, which the test rows also have."""
    train, test = np.arange(10) % 2, 1 + np.arange(24) // 8
    whose = test if isinstance(subjects, str) else subjects
    whole = numbered(train, test, None if whose is None else Pair(np.arange(-10, 0), whose))
    taught, scored = sides(whole, met := whole.meeting_new_groups(0))
    assert list(taught[:5]) == [1, 3, 5, 7, 9] and list(np.bincount(met.c.test)) == [0, 4, 4, 4]
    assert sorted([*taught[5:], *scored]) == list(range(10, 34))
    assert (met.subjects is not None) == whole_subjects
    assert not whole_subjects or not set(taught // 2) & set(scored // 2)


def test_subjects_stay_apart_where_two_groups_are_known():
    rows = numbered(np.arange(10) % 2, np.arange(12) % 3, Pair(np.arange(10), 10 + np.arange(12)))
    assert rows.meeting_new_groups(0) is rows


def test_validation_takes_no_subject_who_alone_has_a_group():
    subjects = np.arange(200) // 5
    for rare in range(40):
        c = np.arange(200) % 2
        c[5 * rare + 1] = 2
        held = validation_rows(c, False, 0, subjects)
        assert not held[subjects == rare].any() and held.sum() in (25, 30)


def test_the_majority_share():
    assert majority_share(np.array([4, 7, 7, 9, 7])) == 0.6
