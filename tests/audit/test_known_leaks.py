"""Made-up codes whose leak is known."""

import json

import numpy as np
import pytest
from scipy import stats

from chainer_acvae.auditing import patient, training, trees
from chainer_acvae.auditing.rows import Exposure, Pair, validation_rows
from chainer_acvae.auditing.verdict import judge
from chainer_acvae.auditing.whole import Options, audit_codes
from chainer_acvae.core.errors import AcvaeError

ROWS = 2000


@pytest.fixture(params=["short", pytest.param("full", marks=pytest.mark.slow)])
def made_up(request, monkeypatch):
    """Noise and a balanced c. The short form gives adversaries fewer steps and fewer columns."""
    if request.param == "short":
        monkeypatch.setattr(training, "STEPS", 80)
        monkeypatch.setattr(trees, "EXTRA_TREES", 30)
    monkeypatch.setattr(patient, "MOST_STEPS", 80 if request.param == "short" else 150)
    rng = np.random.default_rng(0)
    columns = 3 if request.param == "short" else 10
    return rng.standard_normal((2 * ROWS, columns)), rng.integers(2, size=2 * ROWS)


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(training, "STEPS", 8)
    monkeypatch.setattr(trees, "EXTRA_TREES", 10)


def audit(z, c, train=ROWS, **options):
    z = z.astype("float32")
    rows = Exposure(Pair(c[:train], c[train:]), {"sampled": Pair(z[:train], z[train:])}, **options)
    found = audit_codes(rows, {"sampled": "sampled codes"}, Options())
    json.dumps(found, allow_nan=False)
    assert "safe" not in found["verdict"]
    return found


def scores(found, score, **wanted):
    return np.array([r[score] for r in found["results"] if wanted.items() <= r.items()])


def test_no_leak(made_up):
    found = audit(*made_up)
    assert not found["worst"]["sampled"]["beyond_chance"]
    assert "does not rule out a leak" in found["verdict"]
    assert scores(found, "auc") == pytest.approx(0.5, abs=4 / np.sqrt(3 * ROWS))


def test_a_linear_leak_is_found_at_its_true_size(made_up):
    z, c = made_up
    z[:, 0] += 2 * c
    found = audit(z, c)
    *smooth, by_neighbours, patiently, by_clusters = scores(
        found, "auc", protocol="strict", among="all"
    )
    assert patiently == pytest.approx(stats.norm.cdf(np.sqrt(2)), abs=0.03)
    assert [*smooth, by_clusters] == pytest.approx([stats.norm.cdf(np.sqrt(2))] * 7, abs=0.03)
    assert 0.85 < by_neighbours < max(smooth)  # fully grown trees fit the noise too
    assert found["worst"]["sampled"]["accuracy"] == pytest.approx(stats.norm.cdf(1), abs=0.03)
    assert found["verdict"].startswith("The sampled codes leak")


def test_xor_escapes_only_the_linear_adversaries(made_up):
    z, _ = made_up
    found = audit(z, ((z[:, 0] > 0) ^ (z[:, 1] > 0)).astype(int))
    assert (scores(found, "auc", depth=0) < 0.55).all()
    for depth in (1, 2, 3, None):
        assert (scores(found, "auc", protocol="strict", depth=depth, among="all") > 0.95).all()
    assert scores(found, "auc", protocol="paper", depth=3) > 0.95


def test_a_leak_at_a_scale_of_1e_4_escapes_only_the_papers_protocol(made_up):
    z, c = made_up
    z[:, 0] = 1e-4 * (c + 0.1 * z[:, 0])
    found = audit(z, c)
    assert (scores(found, "auc", protocol="paper") < 0.55).all()
    assert (scores(found, "accuracy", protocol="strict") > 0.99).all()


def test_a_faint_leak_in_the_difference_of_two_columns(made_up):
    z, c = made_up
    z[:, 0] = z[:, 1] + 1e-4 * c
    assert audit(z, c)["worst"]["sampled"]["accuracy"] > 0.99


def test_a_leak_that_leaves_accuracy_at_the_majority_share_is_reported(made_up):
    z, _ = made_up
    c = (np.arange(2 * ROWS) % 10 == 0).astype(int)
    z[:, 0] += 0.5 * c
    found = audit(z, c)
    assert found["majority_share"] == 0.9
    assert scores(found, "accuracy").max() < 0.905
    low, high = found["worst"]["sampled"]["auc_interval"]
    assert low < stats.norm.cdf(0.5 / np.sqrt(2)) < high
    assert found["verdict"].startswith("The sampled codes leak")


def test_a_continuous_nuisance_gets_its_r2(made_up):
    z, _ = made_up
    found = audit(z[:, 1:], 50 + 10 * (z[:, 0] + z[:, 1]), continuous=True)
    assert found["worst"]["sampled"]["r2"] == pytest.approx(0.5, abs=0.05)
    assert found["majority_share"] is None and "R²" in found["verdict"]


def test_the_test_rows_nuisance_changes_nothing_that_is_learnt(hasty):
    z = np.random.default_rng(0).standard_normal((120, 2))
    c = (z[:, 0] > 0).astype(int)
    flipped = audit(z, np.r_[c[:80], 1 - c[80:]], train=80)
    expected = 1 - scores(audit(z, c, train=80), "auc", among="all")
    assert scores(flipped, "auc", among="all") == pytest.approx(expected)


def test_categories_that_a_split_lacks(hasty):
    c = np.r_[np.arange(199) % 2, 5, np.arange(30) % 2, [3] * 10]
    found = audit(np.c_[c == 1, np.ones(240)], c, train=200)
    assert scores(found, "accuracy", adversary="trees") == 30 / 40
    assert scores(found, "balanced_accuracy", adversary="trees") == pytest.approx(2 / 3)


def test_constant_codes(hasty):
    found = audit(np.ones((30, 2)), np.arange(30) % 2, train=20)
    assert (scores(found, "auc") == 0.5).all()


@pytest.mark.parametrize(
    ("c", "train", "value", "message"),
    [
        (np.arange(60) % 2, 19, 0, "20 training rows"),
        (np.arange(60) % 2, 55, 0, "10 test rows"),
        (np.arange(60) < 20, 40, 0, "one value in the test rows"),
        (np.arange(60), 40, 0, "occurs twice"),
        (np.arange(60) // 10, 40, 0, "in the test rows occurs in the training rows"),
        (np.arange(60) % 2, 40, np.nan, "not all finite"),
    ],
)
def test_what_cannot_be_audited_is_refused(c, train, value, message):
    with pytest.raises(AcvaeError, match=message):
        audit(np.full((60, 2), value), c.astype(int), train)


def test_validation_rows_are_stratified_and_leave_every_category():
    c = np.repeat([0, 1, 2], [800, 199, 1])
    assert np.bincount(c[validation_rows(c, False, seed=0)], minlength=3).tolist() == [120, 30, 0]


def test_a_finding_must_beat_the_luck_of_all_adversaries_together():
    def verdict(adversaries):
        result = {"codes": "sampled", "protocol": "strict", "adversary": "trees", "depth": None}
        result["r2_interval"] = [0, 1]
        raw = result | {"codes": "raw", "r2": 0.9, "p_value": 0}
        results = [raw, *[result | {"r2": 0.1, "p_value": 0.01}] * adversaries]
        nuisance, codes = {"name": "age", "continuous": True}, {"sampled": "sampled codes"}
        about = {"nuisance": nuisance, "codes": codes, "majority_share": None}
        return judge({"results": results, **about})["verdict"]

    assert verdict(4).startswith("The sampled codes leak")
    assert verdict(6).startswith("No leak of the mean of age")


@pytest.mark.parametrize(("of_means", "is_quoted"), [(0.234, False), (0.789, True)])
def test_the_means_are_never_said_to_leak_less_than_sampled_codes(of_means, is_quoted):
    result = {"protocol": "strict", "adversary": "trees", "depth": None, "p_value": 0}
    results = [
        result | {"codes": kind, "r2": r2, "r2_interval": [0, 1]}
        for kind, r2 in (("sampled", 0.5), ("mean", of_means))
    ]
    codes = {"sampled": "sampled codes", "mean": "posterior means"}
    about = {"nuisance": {"name": "age", "continuous": True}, "majority_share": None}
    last = judge({"results": results, "codes": codes, **about})["verdict"].splitlines()[-1]
    assert "posterior means" in last and (str(of_means) in last) == is_quoted
