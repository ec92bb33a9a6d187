import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import chainer_acvae
from chainer_acvae import InvariantEncoder, TunedEncoder, cli, leak_scorer
from chainer_acvae.auditing.bound import Bound
from chainer_acvae.auditing.quick import Judge, LeakAndKept
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.core import Config
from chainer_acvae.data import Column, Dataset, Schema, Split
from chainer_acvae.sweeps import cluster
from chainer_acvae.sweeps.grid import Job
from chainer_acvae.sweeps.sweep import sweep
from chainer_acvae.sweeps.trials import read_trial
from chainer_acvae.sweeps.tuning import Tuner
from chainer_acvae.tuning.limit import Limit
from chainer_acvae.tuning.search import Outcome, preferred
from chainer_acvae.tuning.trial import Candidate


def candidate(leak, kept, bound=None):
    return Candidate(Config(), "none", None, LeakAndKept(leak, 0.01, kept, 0.01), bound)


@pytest.mark.parametrize(
    ("figures", "missed", "chosen"),
    [
        ([(0.52, 0.80), (0.57, 0.90), (0.70, 0.99)], 0, 1),
        ([(0.55, 0.89), (0.595, 0.90)], 0, 0),  # a margin, where it costs no more than chance
        ([(0.55, 0.89), (0.575, 0.90)], 0, 1),  # which has margin enough
        ([(0.55, 0.70), (0.595, 0.90)], 0, 1),
        ([(0.52, 0.80), (0.57, 0.90)], 0.05, 0),
        ([(0.80, 0.99), (0.65, 0.50)], 0, 1),
    ],
)
def test_the_choice_keeps_most_within_the_limit(figures, missed, chosen):
    candidates = [candidate(*pair) for pair in figures]
    assert preferred(candidates, 0.6, missed) is candidates[chosen]


@pytest.mark.parametrize(
    ("ours", "baseline", "said"),
    [
        ((0.55, 0.9), (0.9, 0.99), []),
        ((0.55, 0.9), (0.58, 0.95), ["a baseline wins"]),
        ((0.7, 0.9), (0.9, 0.99), ["nothing that was tried meets"]),
        ((0.7, 0.9), (0.58, 0.8), ["nothing that was tried meets", "a baseline wins"]),
        ((0.55, 0.9), (0.58, 0.8), []),
        ((0.55, 0.62), (0.9, 0.99), ["keep little"]),
        ((0.55, 0.63), (0.9, 0.99), []),
    ],
)
def test_a_poor_outcome_says_so(ours, baseline, said):
    baselines = {"raw": candidate(*baseline).scores, "poor": candidate(0.9, 0.5).scores}
    outcome = Outcome(0.6, [], candidate(*ours), baselines, "x", 0.5)
    for phrase, warning in zip(said, outcome.warnings(), strict=True):
        assert phrase in warning


def test_many_groups_need_a_wider_margin():
    near, far = candidate(0.56, 0.9), candidate(0.5, 0.89)
    assert preferred([near, far], 0.6) is near and preferred([near, far], 0.6, groups=15) is far


@pytest.mark.parametrize(
    ("leaks", "groups", "luck", "chosen"),
    [
        ((0.54, 0.53), 17, 0.8, 1),  # less the error, four times 0.03 is too much, and 0.02 is not
        ((0.54, 0.53), 10, 0.8, 0),
        ((0.54, 0.53), 17, 0.59, 0),  # a group at the limit would have been seen
        ((0.55, 0.54), 17, 0.8, 0),  # neither is safe, and both are within the limit
    ],
)
def test_the_mean_of_small_groups_must_leave_room_for_the_most_exposed(leaks, groups, luck, chosen):
    candidates = [candidate(leaks[0], 0.9), candidate(leaks[1], 0.7)]
    assert preferred(candidates, 0.6, groups=groups, luck=luck) is candidates[chosen]


def test_one_that_hides_all_by_construction_wins_if_it_keeps_about_as_much():
    measured, exact, poor = candidate(0.5, 0.9), candidate(0.59, 0.89), candidate(0.5, 0.8)
    for other, chosen in (exact, exact), (poor, measured):
        assert preferred([measured, other], 0.6, 0, lambda each: each is not measured) is chosen


@pytest.mark.parametrize(
    ("estimate", "shuffled", "leak"),
    [(0.59, 0.58, 0.59), (0.65, 0.53, 0.65), (0.65, 0.62, None), (1, 1, None)],
)
def test_the_bound_judges_where_it_is_informative(estimate, shuffled, leak):
    found = Limit(0.6).judged(candidate(0.51, 0.9, Bound(estimate, 1, shuffled)), 1_000)
    assert (found.scores.leak, found.strict) == (leak or 0.51, bool(leak))


def test_a_certified_search_expects_the_test_rows_bound():
    limit = Limit(0.6, True, test_rows=4_000, test_margin=0.04)
    # All bias, which four times the rows halve; then no bias; then no bound.
    for bound, expected in (Bound(0.54, 1, 0.54), 0.56), (Bound(0.7, 1, 0.5), 0.74), (None, 1):
        found = limit.judged(candidate(0.5, 0.9, bound), 1_000)
        assert found.scores.leak == pytest.approx(expected, abs=1e-3)


def test_the_room_leaves_a_margin_for_the_map_and_for_the_audit():
    noisy = candidate(0.5, 0.9, Bound(0.56, 1, 0.56))  # so 0.03 for a map of four times the rows
    assert Limit(0.55).room(noisy, 4_000, 1_000) == pytest.approx(0.8 * 0.04)
    assert Limit(0.52).room(noisy, 4_000, 1_000) == 0
    # With 600 rows in each group, AUC has a standard error of 1/60.
    limit = Limit(0.55, False, 1_200, np.sqrt(np.log(20) / 2 * (2 / 600)))
    assert limit.room(noisy, 4_000, 1_000) == pytest.approx(0.05 - 2 / 60)


def test_the_leak_is_that_of_the_nuisance_that_leaks_most():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=(400, 2)).astype(float)
    first, second = (Column(name, "categorical", ("0", "1")) for name in "ab")
    schema = Schema(first, features=(Column("x", "gaussian"),), other_nuisances=(second,))
    rows = Split(rng.standard_normal((400, 1)), s)
    judge = Judge(Dataset(schema, rows[:200], rows[200:]), 0)
    for leaked in s.T:
        assert judge(Pair(*np.split(9 * leaked[:, None] + rows.x, 2))).leak > 0.99


def test_bad_requests_are_refused_before_any_training(leaky, refused, tmp_path):
    run, rows = leaky[0], leaky[0].parent / "rows.csv"
    command = "tune", "--data", rows, "--nuisance", "site", "--max-leak"
    assert "is an AUC" in refused(*command, 0.05, "--out", tmp_path)
    assert "--steps" in refused(*command, 0.6, "--out", tmp_path, "--steps", 0)
    assert "prove no AUC under 0.7" in refused(*command, 0.55, "--out", tmp_path, "--certified")
    assert "already holds" in refused(*command, 0.6, "--out", run)
    with pytest.raises(chainer_acvae.AcvaeError, match="chooses lambda_ itself"):
        chainer_acvae.tune(tmp_path, max_leak=0.6, data=rows, nuisance="site", lambda_=1)


def test_a_folder_with_a_search_begun_takes_nothing_else(leaky, refused, tmp_path):
    (tmp_path / "tune.json").write_text('{"format_version": 1}')
    assert "or search" in refused("align", leaky[0], "--out", tmp_path)
    assert "or search" in refused("train", "--epochs", 1, "--out", tmp_path)


def test_a_new_search_is_portable_and_one_begun_keeps_its_engine(leaky, tmp_path, monkeypatch):
    def engines(**settings):
        rows = {"data": str(leaky[0].parent / "rows.csv"), "nuisance": "site"}
        search = Tuner(tmp_path, 0.6, 30, False, None, None, print)._search(rows | settings)[1]
        return {trial.engine for trial in search.trials}

    assert engines() == {"portable"}
    assert engines(dtype="float64") == engines(engine="fused") == {"fused"}
    monkeypatch.setattr("chainer_acvae.tuning.plan.keeps_denormals", lambda: False)
    assert engines() == {"fused"}
    monkeypatch.undo()
    shutil.copy(Path(__file__).parents[1] / "stored/tuned-3/tune.json", tmp_path)
    assert engines() == {"fused"}


def test_a_rare_class_is_scored_by_balanced_accuracy():
    rng = np.random.default_rng(0)
    y, s = (rng.random((8_000, 1)) < 0.08).astype(float), rng.integers(2, size=(8_000, 1))
    rows = Split(y + rng.standard_normal(y.shape), s.astype(float), y)
    schema = Schema(*(Column(name, "categorical", ("0", "1")) for name in "sy"))
    judge = Judge(Dataset(schema, rows[:4_000], rows[4_000:]), 0)
    found = judge(Pair(rows.x[:4_000], rows.x[4_000:]))
    assert (judge.kept_name, judge.guessing) == ("balanced accuracy for y", pytest.approx(0.5))
    assert found.kept == pytest.approx(stats.norm.cdf(0.5), abs=3 * 0.015)


def test_means_cannot_be_tuned(make_sites):
    with pytest.raises(chainer_acvae.AcvaeError, match="sampled codes"):
        TunedEncoder(mean=True, nuisance="site").fit(make_sites(200))


def test_the_leak_scorer_finds_a_known_auc():
    rng = np.random.default_rng(0)
    group, age = rng.integers(2, size=3_000), rng.standard_normal(3_000)
    noise = rng.standard_normal((2, 3_000))
    x = pd.DataFrame(
        {"a": group + noise[0], "b": age + noise[1], "group": group}, 2 * np.arange(3_000)
    )
    encoder = FunctionTransformer(lambda rows: rows[["a", "b"]])
    pipeline = make_pipeline(encoder, LinearDiscriminantAnalysis()).fit(x, age > 0)
    assert -leak_scorer("group")(pipeline, x) == pytest.approx(stats.norm.cdf(0.5**0.5), abs=0.02)
    # Of a continuous nuisance, the outermost tenths are the most exposed groups.
    tenths = roc_auc_score(age > np.quantile(age, 0.9), x.b)
    scorer = pickle.loads(pickle.dumps(leak_scorer(pd.Series(age, x.index)[::-1])))
    assert -scorer(encoder, x) == pytest.approx(tenths, abs=0.02)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Warning. with lambda")
def test_a_grid_search_by_leak_prefers_the_aligned_encoder(make_sites):
    table = make_sites(600)
    encoder = InvariantEncoder(
        method="censored", gamma=0.05, latent=4, epochs=100, nuisance="site", random_state=0
    )
    search = GridSearchCV(
        make_pipeline(encoder, LogisticRegression()),
        {"invariantencoder__map": ["none", "linear"]},
        scoring={"kept": "accuracy", "leak": leak_scorer("site")},
        refit="leak",
        cv=2,
    ).fit(table.drop(columns="state"), table.state)
    assert search.best_params_ == {"invariantencoder__map": "linear"}
    assert search.cv_results_["mean_test_kept"].min() > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Warning. a baseline wins")
@pytest.mark.parametrize("supervised", [True, False])
def test_the_tuned_encoder_hides_the_site_in_a_pipeline(make_sites, supervised):
    table, fresh = make_sites(500), make_sites(600, seed=1)
    x, new = (rows.filter(like="m") for rows in (table, fresh))
    encoder = clone(TunedEncoder(max_leak=0.7, steps=400, random_state=0))
    encoder.fit(x, table.state if supervised else None, sensitive_features=table.site)
    codes = pickle.loads(pickle.dumps(encoder)).transform(new)  # with no site
    assert encoder.search_["met"] and "only models that transform without" in " ".join(
        encoder.notes_
    )
    assert cross_val_score(LogisticRegression(), codes, fresh.site).mean() < 0.5
    assert cross_val_score(LogisticRegression(), codes, fresh.state).mean() > 0.85


@pytest.mark.slow
def test_a_search_resumes_and_takes_another_limit(make_sites, acvae, refused, capsys, tmp_path):
    table, rows, out = make_sites(400, confounded=True), tmp_path / "rows.csv", tmp_path / "out"
    table.to_csv(rows, index=False)
    command = "tune", "--data", rows, "--nuisance", "site", "--target", "state", "--out", out
    command += "--steps", 150, "--blind", "--max-leak"
    printed = acvae(*command, 0.97)
    assert "8 to go" in printed and "baseline: raw features" in printed
    first = (out / "model.h5").read_bytes()
    model = chainer_acvae.load(out)
    assert (model.predict(table.drop(columns="site")) == table.state).mean() > 0.95
    record = json.loads((out / "tune.json").read_text())
    assert record["engine"] == "portable" and "identical" in acvae("verify", out / record["run"])

    next(out.glob("trials/*/trial.json")).unlink()
    assert "1 to go" in acvae(*command, 0.97)
    assert (out / "model.h5").read_bytes() == first
    # The state alone gives two of the sites away, with AUC 0.875.
    assert cli.main([*map(str, command), "0.5"]) == 1
    printed = capsys.readouterr().out
    assert "0 to go" in printed and "nothing that was tried meets" in printed
    assert "--seed 0" in refused(*command, 0.97, "--seed", 1)
    table[1:].to_csv(rows, index=False)
    assert "other data" in refused(*command, 0.97)


@pytest.mark.slow
def test_a_trial_comes_home_from_dask_as_from_a_local_worker(leaky, tmp_path):
    from distributed import LocalCluster

    config = chainer_acvae.load(leaky[0]).config.replace(validation=True, epochs=2)
    job = Job(config, False, ("sparing",))

    def trial(scheduler, workers, out):
        with cluster.slots_for(scheduler, workers, "cpu", print) as slots:
            assert list(sweep([job], out, slots)) == [(job, None)]
        return read_trial(config, out / job.name), chainer_acvae.load(out / job.name).config

    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as dask:
        assert trial(dask.scheduler_address, None, tmp_path / "a") == trial(None, 1, tmp_path / "b")
