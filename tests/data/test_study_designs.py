"""Several nuisances, new subjects, and codes in pipelines."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import chainer_acvae
from chainer_acvae import AcvaeError, InvariantEncoder
from chainer_acvae.training.cautions import signal_share
from chainer_acvae.training.saved import open_run

FEATURES = ["height", "colour", "smoker", "visits"]


def encoder(**changes):
    return InvariantEncoder(**{"epochs": 2, "hidden": 8, "latent": 3, "random_state": 0} | changes)


@pytest.mark.parametrize("engine", ["fused", "portable"])
@pytest.mark.usefixtures("one_noise")
def test_several_nuisances_each_have_a_score_and_none_is_an_input(
    acvae, refused, people, saved, small, tmp_path, engine
):
    roles = "--nuisance=site", "--nuisance=height", "--nuisance=smoker", "--ignore=id", "--lambda=1"
    path, run = saved(people), tmp_path / "run"
    printed = acvae("train", "--data", path, *roles, *small, "--engine", engine, "--out", run)
    assert "adversary[site]" in printed and "adversary R2[height]" in printed
    model, dataset = open_run(run)
    assert [column.name for column in model.schema.features] == ["colour", "visits", "income"]
    assert json.loads((run / "config.json").read_text())["format_version"] == 6

    # With no weights in its last layer, the adversary's guesses are its biases.
    last = model.method.nets["adversary"].l2
    last.W.array[:], last.b.array[:] = 0, [0, 0, 0, 0, 1, 0, 1]
    model.save(tmp_path / "blind.h5")
    metrics, (height, site, smoker) = (
        json.loads(acvae("evaluate", tmp_path / "blind.h5", "--json")),
        dataset.test.s.T,
    )
    assert metrics["adversary_accuracy[site]"] == pytest.approx((site == 2).mean())
    assert metrics["adversary_accuracy[smoker]"] == pytest.approx((smoker == 1).mean())
    assert metrics["adversary_r2[height]"] == pytest.approx(
        1 - (height**2).mean() / height.var(), rel=1e-4
    )

    to = "--to=site=west", "--to=height=170", "--to=smoker=no"
    acvae("transfer", run, path, *to, "-o", tmp_path / "t.csv")
    moved = model.transfer(people, to={"site": "west", "height": 170, "smoker": "no"})
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.csv"), moved, check_dtype=False)
    assert "'height'" in refused("transfer", run, path, to[0], "-o", tmp_path / "t.csv")
    assert "identical" in acvae("verify", run)


def test_a_split_by_group_holds_out_whole_groups(people, load):
    people["subject"], people["visits"] = np.arange(60) // 6, np.arange(60) // 6
    dataset = load(people, split_by="subject", kinds="visits=categorical")
    assert "subject" not in [column.name for column in dataset.schema.features]
    train, test = (set(split.x[:, -1]) for split in (dataset.train, dataset.test))
    assert (len(train), len(test), train & test) == (8, 2, set())


def test_new_groups_in_the_test_rows(acvae, refused, people, saved, small, tmp_path):
    files = (
        "--data",
        saved(people),
        "--test-data",
        saved(people.assign(site=["a", "b"] * 30), "t.csv"),
    )
    train = "train", *files, "--nuisance=site", "--ignore=id", *small, "--out", tmp_path / "run"
    assert "--cond partial" in refused(*train, "--cond=full")
    assert "a, b" in acvae(*train)
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["adversary_accuracy"] is metrics["mutual_information"] is None
    assert np.isfinite(metrics["elbo"])


@pytest.mark.parametrize("names", [["smoker"], ["smoker", "site"]])
def test_a_frame_of_sensitive_features_is_taken_out_of_x(people, names):
    x = people[[*FEATURES, "site"]]
    fitted = encoder(mean=True).fit(x, sensitive_features=x[names])
    assert not {column.name for column in fitted.model_.schema.features} & set(names)
    np.testing.assert_array_equal(fitted.transform(x), fitted.transform(x.drop(columns=names)))


@pytest.mark.usefixtures("one_noise")
def test_an_encoder_that_reads_the_nuisance_in_a_pipeline_and_in_cross_validation(people):
    x, y = people[[*FEATURES, "site"]], people["income"]
    full = {"method": "censored", "cond": "full", "lambda_": 1.0}
    named = make_pipeline(encoder(**full, nuisance="site"), LogisticRegression())
    assert np.isfinite(cross_val_score(named, x, y, cv=2, error_score="raise")).all()
    passed = make_pipeline(encoder(**full), LogisticRegression())
    passed.fit(x, y, invariantencoder__sensitive_features=x["site"])
    np.testing.assert_array_equal(passed.predict_proba(x), named.fit(x, y).predict_proba(x))

    numbers = np.c_[people["height"], np.arange(60) % 2, people["visits"]]
    by_place = encoder(**full, nuisance=1).fit_transform(numbers)
    apart = encoder(**full).fit_transform(numbers[:, ::2], sensitive_features=numbers[:, 1])
    np.testing.assert_array_equal(by_place, apart)
    with pytest.raises(AcvaeError, match="'sight'"):
        encoder(nuisance="sight").fit(x)


def test_noise_that_follows_the_row(acvae, people, saved, trained, tmp_path):
    model = chainer_acvae.load(trained())
    codes = model.encode(people, noise="row", seed=2)
    np.testing.assert_allclose(
        model.encode(people[::-1], noise="row", seed=2)[::-1], codes, atol=1e-5
    )
    np.testing.assert_allclose(
        model.encode(people[7:8], noise="row", seed=2), codes[7:8], atol=1e-5
    )
    assert not np.allclose(model.encode(people, noise="row", seed=1), codes)
    acvae("encode", trained(), saved(people), "--noise=row", "--seed=2", "-o", tmp_path / "z.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "z.npz")["z"], codes)

    last = model.method.nets["encoder"].l2
    last.W.array[:] = last.b.array[:] = 0  # the codes are now the noise itself
    many = people.sample(3000, replace=True, random_state=0).assign(
        height=np.linspace(160, 180, 3000)
    )
    noise = model.encode(many, noise="row", seed=2)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001
    assert abs(np.corrcoef(np.c_[noise, many["height"]].T) - np.eye(4)).max() < 4 / np.sqrt(3000)


def test_the_share_of_signal_is_that_of_the_best_direction():
    rng = np.random.default_rng(0)
    means = np.outer(rng.normal(size=20_000), [1, 1, 1])  # a variance of 3 along the diagonal
    assert signal_share(means, means + rng.normal(size=means.shape)) == pytest.approx(
        0.75, abs=0.01
    )


@pytest.mark.slow
def test_a_run_says_that_it_censors_nothing_or_has_collapsed(acvae, people, saved, small, tmp_path):
    flags = "--data", saved(people), "--nuisance=site", "--ignore=id", *small
    assert "censors nothing" in acvae("train", *flags, "--lambda=0", "--out", tmp_path / "a")
    crushed = acvae(
        "train",
        *flags,
        "--gamma=100",
        "--epochs=40",
        "--learning-rate=0.03",
        "--out",
        tmp_path / "b",
    )
    assert "collapsed" in crushed and "censors nothing" not in crushed
    x = np.outer(people["height"], np.ones(8))
    with pytest.warns(UserWarning, match="collapsed.*lambda_"):
        encoder(method="censored", gamma=100, epochs=40, learning_rate=0.03).fit(
            x, sensitive_features=people["site"]
        )
    with warnings.catch_warnings(action="error"):
        encoder(lambda_=0.01, epochs=40, learning_rate=0.03).fit(
            x, sensitive_features=people["site"]
        )
