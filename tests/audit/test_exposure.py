"""A verdict holds for the most exposed group, on the rows that people release."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import chainer_acvae
from chainer_acvae import data
from chainer_acvae.auditing.adversaries import DENSITIES, EXTRA_TREES, attack
from chainer_acvae.auditing.exposed import LUCK, chance_aucs
from chainer_acvae.auditing.quick import Judge
from chainer_acvae.auditing.rows import Exposure, Pair
from chainer_acvae.auditing.scores import classification_scores
from chainer_acvae.auditing.table import summary
from chainer_acvae.auditing.whole import Options, _bounds, audit_codes
from chainer_acvae.core import Config
from chainer_acvae.data import Column, Dataset, Schema, Split
from chainer_acvae.inference.alignment import Shift, with_one
from chainer_acvae.inference.posteriors import Posteriors

pytestmark = pytest.mark.usefixtures("hasty")


def one_site_in_sight(rows):
    rng = np.random.default_rng(0)
    site = rng.integers(12, size=rows)
    return rng.standard_normal((rows, 2)) + np.outer(site == 3, [8, 0]), site


def test_the_verdict_names_the_most_exposed_group():
    codes, site = one_site_in_sight(1_200)
    audit = chainer_acvae.audit(codes, np.char.add("s", site.astype(str)), quick=True)
    assert max(result["auc"] for result in audit["results"] if result["among"] == "all") < 0.7
    leak = audit["leak"]["sampled"]
    assert (leak["group"], leak["beyond_chance"]) == ("s3", True) and leak["auc"] > 0.99
    assert "'s3'" in audit["verdict"].splitlines()[0]


def test_a_search_is_judged_by_that_group_too():
    codes, site = one_site_in_sight(1_000)
    column = Column("site", "categorical", tuple("abcdefghijkl"))
    rows = Split(codes, site[:, None].astype(float))
    schema = Schema(column, features=(Column("x", "gaussian"), Column("y", "gaussian")))
    judge = Judge(Dataset(schema, rows[:700], rows[700:]), 0)
    assert judge(Pair(codes[:700], codes[700:])).leak > 0.99
    noise = np.random.default_rng(1).standard_normal(codes.shape)
    assert judge(Pair(noise[:700], noise[700:])).leak < 0.57


def test_each_groups_auc_is_scikit_learns():
    rng, c = np.random.default_rng(0), np.arange(300) % 3
    logits = rng.standard_normal((300, 3)) + np.outer(c == 1, [0, 2, 0])
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    exposed = classification_scores(logits, c)["exposed"]
    assert (exposed["group"], exposed["rows"]) == (1, 100)
    assert exposed["auc"] == pytest.approx(roc_auc_score(c == 1, shares[:, 1]))


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_a_tiny_groups_luck_is_near_the_exact_one(rows):
    total, others = 40, 40 - rows
    ranks = np.array(list(itertools.combinations(range(total), rows)))
    aucs = (ranks.sum(axis=1) - rows * (rows - 1) / 2) / (rows * others)
    variance = np.full(2, (total + 1) / (12 * rows * others))
    assert np.mean(aucs > chance_aucs(np.array([rows, others]), variance)[0]) < 1.5 * LUCK


def test_a_whole_audit_of_many_small_groups_seldom_singles_one_out_by_luck():
    adversaries, rows, own, groups = 22, 195, 13, 15
    pairs = own * (rows - own)
    chance = chance_aucs(np.full(groups, own), np.full(groups, (rows + 1) / (12 * pairs)))[0]
    won = int(chance * pairs) + 1  # the fewest pairs that single the group out
    lost = np.diff(np.linspace(0, pairs - won, own + 1).astype(int))
    others = np.arange(rows - own)
    group = rows - own - lost - 0.5 + np.arange(own) / 100
    exact = stats.mannwhitneyu(group, others, alternative="greater", method="exact")
    assert exact.statistic == won
    assert adversaries * groups * exact.pvalue < 0.05


@pytest.mark.parametrize("rows_each", [1, 8])
def test_groups_with_no_effect_seldom_seem_exposed(rows_each):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(10), [2, 3, 4, 5, 6, 8, *[20] * 4])
    whose = np.repeat(np.arange(len(groups)), rows_each)
    found = [
        classification_scores(rng.standard_normal((len(groups), 10))[whose], groups[whose], whose)
        for _ in range(200)
    ]
    assert np.median([each["exposed"]["auc"] for each in found]) > 0.65
    assert sum(each["exposed"]["beyond_chance"] for each in found) <= 3


@pytest.mark.parametrize("shift", [0, 0.8])
def test_more_draws_of_few_rows_show_a_leak_that_noise_would_hide(shift):
    """The rows differ little, so one draw of each would leave chance at an AUC of 0.77."""
    rng, groups = np.random.default_rng(0), np.arange(1_000) % 10
    means = 0.2 * rng.standard_normal((1_000, 1)) + shift * (groups == 4)[:, None]
    rows = Posteriors(means, np.ones_like(means), np.ones((1_000, 1)))
    exposure = drawn(Pair(rows[:850], rows[850:]), Pair(groups[:850], groups[850:]))
    found = attack(DENSITIES, exposure, "sampled", 0)
    assert (found["test_rows"], found["exposed"]["rows"]) == (150, 15)
    assert found["leak"] == pytest.approx(stats.norm.cdf(shift / 2.08**0.5), abs=0.04 * bool(shift))


def test_a_change_of_spread_is_a_leak_of_a_continuous_nuisance():
    rng = np.random.default_rng(0)
    age = rng.random(2_000)
    codes = rng.standard_normal((2_000, 3)) * np.where(age > 0.75, 5, 1)[:, None]
    audit = chainer_acvae.audit(codes, age, quick=True)
    assert max(result["r2"] for result in audit["results"] if result["depth"] == 0) < 0.05
    leak = audit["leak"]["sampled"]
    assert leak["group"] == "percentiles 75 to 100" and leak["auc"] > 0.9


def test_two_nuisances_can_leak_together_where_neither_does_alone():
    rng = np.random.default_rng(0)
    nuisances = pd.DataFrame(
        {"sex": rng.choice(["f", "m"], 800), "ward": rng.choice(["p", "q"], 800)}
    )
    differ = (nuisances.sex == "f") ^ (nuisances.ward == "p")
    audit = chainer_acvae.audit(rng.normal(9 * differ)[:, None], nuisances, quick=True)
    assert not any(
        each["worst"]["sampled"]["beyond_chance"] for each in (audit, audit["other_nuisances"][0])
    )
    leak = audit["leak"]["sampled"]  # a combination is told from two of the other three
    assert leak["nuisance"] == "sex with ward" and leak["auc"] == pytest.approx(5 / 6, abs=0.07)


def test_the_verdict_says_what_a_subjects_codes_leak_together_and_what_goes_unseen():
    rng, whose = np.random.default_rng(0), np.arange(3_200) // 16
    codes = rng.normal(0.75 * (whose % 2))[:, None]
    audit = chainer_acvae.audit(codes, whose % 2, split_by=whose, quick=True)
    pooled = max(result["pooled"] or 0 for result in audit["results"] if "pooled" in result)
    assert pooled == pytest.approx(stats.norm.cdf(0.75 * 4 / 2**0.5), abs=0.03)
    assert f"together leak AUC {pooled:.3f}" in audit["verdict"]
    few = chainer_acvae.audit(codes[:600] * 0, np.arange(600) % 12, quick=True)
    assert "would pass for chance" in few["verdict"]
    uneven = chainer_acvae.audit(codes[:600] * 0, np.minimum(np.arange(600) % 20, 8), quick=True)
    assert "largest" in uneven["verdict"]


def drawn(posteriors, c):
    rng = np.random.default_rng(1)
    return Exposure(c, {"sampled": Pair(*(rows.sample(rng) for rows in posteriors))}, posteriors)


def test_whoever_holds_the_model_reads_what_its_densities_tell():
    """Two hundred kinds of row, in both groups. One group's are shifted by twice the noise."""
    rng, groups = np.random.default_rng(0), np.arange(3_000) % 2
    means = rng.permutation(np.arange(3_000.0) // 15)[:, None]
    shift = Shift(np.array([[0], [0.1], [0]]))
    rows = Posteriors(means, np.full_like(means, 0.05), with_one(np.eye(2)[groups]), (shift,))
    exposure = drawn(Pair(rows[:2_400], rows[2_400:]), Pair(groups[:2_400], groups[2_400:]))
    found = attack(DENSITIES, exposure, "sampled", 0)
    assert found["auc"] == pytest.approx(stats.norm.cdf(2 / 2**0.5), abs=0.04)
    assert attack(EXTRA_TREES, exposure, "sampled", 0)["auc"] < found["auc"]


def test_a_leak_of_the_training_rows_alone_is_found_and_bounded():
    groups = np.arange(600) % 2
    given, ones = with_one(np.eye(2)[groups]), np.ones((600, 1))
    learnt, new = (Posteriors(gap * groups[:, None], ones, given) for gap in (2.0, 0.0))
    exposure, truth = drawn(Pair(learnt, new), Pair(groups, groups)), stats.norm.cdf(2**0.5)
    worst = audit_codes(exposure, {"sampled": "codes"}, Options(quick=True))["worst"]["sampled"]
    assert worst["among"] == "training" and worst["auc"] == pytest.approx(truth, abs=0.04)
    bound = _bounds(exposure, False, 0)["bound"]
    assert bound["rows"] == "training" and truth < bound["auc"] < truth + 0.04


def test_no_bound_is_claimed_for_a_group_without_held_out_rows():
    groups = np.arange(90) % 3
    rows = Posteriors(np.zeros((90, 1)), np.ones((90, 1)), np.ones((90, 1)))
    c, posteriors = Pair(groups, groups[groups < 2]), Pair(rows, rows[groups < 2])
    found = _bounds(Exposure(c, {}, posteriors, groups=("a", "b", "rare")), False, 0)
    assert found["bound"] is None and "rare" in found["no_bound_because"]


@pytest.fixture
def gaps(tmp_path):
    """Complete rows say nothing of the site, and only site b has incomplete ones."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"who": np.arange(1_500) // 3, "x": rng.choice([-2.5, 2.5], 1_500)})
    table["site"], table["y"] = np.where(table.who % 2, "b", "a"), rng.integers(2, size=1_500)
    table.loc[(table.site == "b") & (rng.random(1_500) < 0.5), "x"] = np.nan
    table.loc[:29, "y"] = np.nan
    table.to_csv(tmp_path / "gaps.csv", index=False)
    return tmp_path / "gaps.csv"


def test_incomplete_rows_are_scored_as_encode_fills_them(gaps, acvae, tmp_path):
    acvae("audit", gaps, "--nuisance=site", "--target=y", "--split-by=who", "--quick")
    audit = json.loads((tmp_path / "gaps-audit" / "audit.json").read_text())
    assert sum(audit["rows"].values()) == 1_500
    assert audit["leak"]["sampled"]["auc"] == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize("validation", [False, True])
def test_incomplete_rows_stay_with_their_subject_and_out_of_the_test_rows(gaps, validation):
    settings = {"data": gaps, "nuisance": "site", "target": "y", "split_by": "who"}
    tested = data.load(Config(**settings)).as_released().test.subjects
    dataset = data.load(Config(**settings, validation=validation))
    whole = dataset.as_released()
    assert set(
        np.unique(np.r_[whole.train.subjects, whole.test.subjects], return_counts=True)[1]
    ) == {3}
    assert not set(whole.train.subjects) & {*whole.test.subjects, *tested}
    assert bool(set(whole.test.subjects) & set(tested)) != validation
    assert not whole.train.has_target.all() and dataset.for_fitting_maps().train.has_target.all()


def test_an_audits_files_list_no_rows(acvae, tmp_path):
    codes, site = one_site_in_sight(600)
    pd.DataFrame(codes).add_prefix("z").assign(site=site).to_csv(tmp_path / "c.csv", index=False)
    acvae("audit", tmp_path / "c.csv", "--nuisance=site", "--quick")

    def longest(node):
        children = list(node.values()) if isinstance(node, dict) else node
        return max([len(node), *map(longest, children)]) if isinstance(children, list) else 0

    text = (tmp_path / "c-audit" / "audit.json").read_text()
    assert longest(json.loads(text)) < 40 and tmp_path.name not in text


def test_the_summary_never_makes_means_look_safer_than_sampled_codes():
    def row_of_means(auc):
        leaks = {"sampled": 0.787, "mean": auc}
        leak = {kind: {"auc": value, "beyond_chance": True} for kind, value in leaks.items()}
        audit = {"codes": {kind: kind for kind in leaks}, "leak": leak, "kept": None}
        return summary(audit).splitlines()[-1]

    assert "0.787" in row_of_means(0.585) and "0.585" not in row_of_means(0.585)
    assert "0.901" in row_of_means(0.901)
