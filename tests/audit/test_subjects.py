"""Studies with several rows from each subject, and groups too small to test."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainer_acvae
from chainer_acvae import data
from chainer_acvae.auditing.rows import validation_rows
from chainer_acvae.auditing.scores import classification_scores, regression_scores
from chainer_acvae.core import Config

pytestmark = pytest.mark.usefixtures("hasty")


def study(subjects, rows_each, effect=0.0):
    rng, whose = np.random.default_rng(0), np.repeat(np.arange(subjects), rows_each)
    x = rng.standard_normal((subjects, 4))[whose] + 0.05 * rng.standard_normal((len(whose), 4))
    table = pd.DataFrame(x + effect * (whose % 2)[:, None]).add_prefix("m")
    return table.assign(who=[f"p{n}" for n in whose], site=np.where(whose % 2, "north", "south"))


@pytest.mark.parametrize(("subjects", "effect"), [(6, 0), (30, 0), (30, 1)])
def test_intervals_and_p_values_hold_over_samples_of_subjects(subjects, effect):
    rng, whose = np.random.default_rng(0), np.repeat(np.arange(subjects), 20)
    covered, alarms, of_rows = [], [], []
    for _ in range(150):
        own = rng.standard_normal((2, subjects))[:, whose]
        score = effect * (whose % 2) + own[0] + 0.1 * rng.standard_normal(len(whose))
        logits = np.c_[np.zeros_like(score), score]
        found = classification_scores(logits, whose % 2, whose)
        low, high = found["auc_interval"]
        covered.append(low <= stats.norm.cdf(effect / 2.02**0.5) <= high)
        alarms.append([found["p_value"], regression_scores(own[0], own[1], whose)["p_value"]])
        of_rows.append(regression_scores(own[0], own[1])["p_value"])
    by_auc, by_r2 = (np.array(alarms) < 0.05).mean(axis=0)
    assert np.mean(covered) > 0.92 and by_r2 < 0.08 and np.mean(np.array(of_rows) < 0.05) > 0.25
    assert by_auc > 0.5 if effect else by_auc < 0.05


def test_adversaries_stop_early_on_whole_subjects():
    whose = np.repeat(np.arange(40), 5)
    held = validation_rows(whose % 2, False, 0, whose)
    assert held.sum() == 30 and not set(whose[held]) & set(whose[~held])


@pytest.mark.parametrize(
    ("subjects", "effect", "said"),
    [(30, 0, "only 6 held-out subjects"), (100, 0, "No leak of site"), (100, 3, "codes leak site")],
)
def test_the_verdict_counts_subjects(subjects, effect, said):
    table = study(subjects, 8, effect)
    found = chainer_acvae.audit(table.filter(like="m"), table.site, split_by=table.who)
    assert said in found["verdict"] and found["test_subjects"] == subjects // 5
    assert found["worst"]["sampled"]["beyond_chance"] == bool(effect)


def test_given_held_out_rows_count_subjects_too_and_may_not_share_them():
    table = study(30, 8)
    with pytest.warns(UserWarning, match="training saw 1 held-out value of 'who'"):
        found = chainer_acvae.audit(
            table.filter(like="m"), table.site, split_by=table.who, held_out=table.index < 60
        )
    assert found["test_subjects"] == 8 and found["verdict"].startswith("Warning: training saw")


def test_subjects_across_the_split_are_refused(refused, tmp_path):
    rng, table, path = np.random.default_rng(0), study(40, 4), tmp_path / "visits.csv"
    table.assign(age=rng.integers(20, 40, 160), lab=table.site, visit=range(160)).to_csv(path)
    for command in ("audit", path), ("train", "--data", path, "--out", tmp_path / "run"):
        error = refused(*command, "--nuisance=site", "--ignore=age,lab,visit,who")
        assert "--split-by who" in error and "--split-by=" in error

    def warnings(**settings):
        return data.load(Config(data=str(path), nuisance="site", **settings)).split_warnings

    assert not warnings(ignore=["age,lab,visit"], split_by="who")
    assert not warnings(ignore=["age,lab,visit"])
    assert not warnings(ignore=["age,lab,visit,who"], split_by="")


def test_a_group_without_test_rows_is_named():
    rng, site = np.random.default_rng(0), np.array(["a", "b"] * 100 + ["few"] * 6 + ["tiny"] * 4)
    held_out = (np.arange(210) < 50) | (np.arange(210) == 200)
    found = chainer_acvae.audit(rng.standard_normal((210, 2)), site, held_out=held_out)
    assert (found["nuisance"]["untested"], found["nuisance"]["barely_tested"]) == (
        ["tiny"],
        ["few"],
    )
    assert "were not tested, and may leak: tiny." in found["verdict"]
