"""The quick figures by which `align` and `tune` choose."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge

from chainer_acvae.auditing import quick
from chainer_acvae.auditing.quick import Judge, Probes
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.auditing.scores import as_auc
from chainer_acvae.data import Column, Dataset, Schema, Split

GROUP, X = Column("s", "categorical", ("0", "1")), (Column("x", "gaussian"),)


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr(quick, "TREES", 3)


def judged(codes, s, y, target, train=600, subjects=None):
    x, y = (codes[:, :1], y[:, None]) if target else (y[:, None], None)
    rows = Split(x, s[:, None].astype(float), y, subjects)
    judge = Judge(Dataset(Schema(GROUP, target, X), rows[:train], rows[train:]), 0)
    return judge, judge(Pair(codes[:train], codes[train:]))


@pytest.mark.parametrize("subjects", [None, np.arange(850)])
def test_accuracy_and_leak_have_the_errors_of_the_rows_and_not_of_their_repeats(subjects):
    rng = np.random.default_rng(0)
    s, y = rng.integers(2, size=(2, 850))
    seen = np.where(rng.random(850) < 0.2, 1 - y, y)
    codes = np.c_[seen, np.where(rng.random(850) < 0.3, 1 - s, s)].astype(float)
    judge, found = judged(codes, s, y.astype(float), GROUP, subjects=subjects)
    hits = (seen == y)[600:]
    assert (found.kept, found.kept_error) == pytest.approx((hits.mean(), stats.sem(hits, ddof=0)))
    assert found.leak == pytest.approx(0.7, abs=0.06)
    # Hanley and McNeil's error; with subjects, that of a share of one group's.
    error = 0.032 if subjects is None else (0.7 * 0.3 / 125) ** 0.5
    assert found.leak_error == pytest.approx(error, abs=0.005)
    assert judge.guessing == (y[600:] == stats.mode(y[:600]).mode).mean()


def test_balanced_accuracy_has_the_error_of_its_recalls():
    rng = np.random.default_rng(0)
    y = (rng.random(1_600) < 0.1).astype(float)
    seen = np.where(rng.random(1_600) < 0.15, 1 - y, y)
    judge, found = judged(seen[:, None], np.arange(1_600) % 2, y, GROUP)
    recalls = [(seen == y)[600:][y[600:] == kind] for kind in (0, 1)]
    error = np.hypot(*(stats.sem(each, ddof=0) for each in recalls)) / 2
    assert found[2:] == pytest.approx((np.mean([each.mean() for each in recalls]), error))
    assert judge.kept_name == "balanced accuracy for s"


@pytest.mark.parametrize("target", [Column("y", "gaussian"), None])
def test_r2_is_for_the_target_or_else_for_the_features(target):
    rng = np.random.default_rng(0)
    y = 10 + 3 * rng.standard_normal(2_600)
    codes = (y + 1.5 * rng.standard_normal(2_600))[:, None]
    judge, found = judged(codes, np.arange(2_600) % 2, y, target)
    assert found.kept == pytest.approx(0.8, abs=0.02) and -0.02 < judge.guessing < 0
    assert judge.kept_name == f"R² for {'y' if target else 'the features'}"


def test_a_group_that_only_the_held_out_rows_have_is_learnt_from_half_of_them():
    rng, s = np.random.default_rng(0), np.r_[np.arange(600) % 2, 2 + np.arange(400) % 2]
    codes = (rng.standard_normal(1_000) + 2 * (s == 3))[:, None]
    found = judged(codes, s, codes[:, 0], None)[1]
    assert found.leak == pytest.approx(stats.norm.cdf(2**0.5), abs=0.04)
    assert 0.01 < found.leak_error < 0.03


def test_the_probes_are_ridge_regressions_that_ignore_the_codes_scale():
    rng = np.random.default_rng(0)
    codes, asked = rng.standard_normal((200, 3)), rng.standard_normal((20, 3))
    wanted, probes = 5 + np.abs(codes[:, :2]), Probes(codes, 0)
    guesses = probes.guesses(wanted, asked)
    for penalty, guess in zip(quick.PENALTIES, guesses, strict=False):
        ridge = Ridge(penalty).fit(probes._features(codes).astype(float), wanted)
        np.testing.assert_allclose(guess, ridge.predict(probes._features(asked)), atol=0.01)
    moved = Probes(50 * codes + 900, 0).guesses(wanted, 50 * asked + 900)
    np.testing.assert_allclose(moved[:3], guesses[:3], atol=0.01)


def test_an_r2_counts_as_the_share_of_pairs_in_order():
    guess, rest = np.random.default_rng(0).standard_normal((2, 20_000))
    in_order = (1 + stats.kendalltau(guess, guess + rest).statistic) / 2
    assert as_auc({"r2": 0.5, "r2_interval": [0, 1]})[0] == pytest.approx(in_order, abs=0.005)
    assert as_auc({"auc": 0.7, "auc_interval": [0.602, 0.798]}) == pytest.approx((0.7, 0.05), 1e-3)
