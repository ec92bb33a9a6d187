"""A user's own data, with no method and no weight."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import chainer_acvae
from chainer_acvae import InvariantEncoder, methods
from chainer_acvae.aligning import choice
from chainer_acvae.data import Column, Dataset, Schema, Split
from chainer_acvae.sweeps.grid import read_grid
from chainer_acvae.training import recipe
from tests.small_runs import made_up


def accuracy(codes, labels):
    return cross_val_score(LogisticRegression(), codes, labels, cv=3).mean()


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr(recipe, "STEPS", 20)
    monkeypatch.setattr("chainer_acvae.aligning.aligner.HEAD_STEPS", 5)


def test_the_papers_data_and_any_method_or_weight_keep_their_defaults(digits):
    for options in {}, {"data": "adult"}, {"data": digits}:
        assert not recipe.applies(options)
    for options in {"method": "censored"}, {"lambda_": 0}, {"gamma": 1}:
        assert not recipe.applies({"data": "mine.csv"} | options)
    assert recipe.applies({"data": "mine.csv", "latent": 2})


@pytest.mark.parametrize("rows", [100, 1_000, 50_000])
def test_the_steps_do_not_depend_on_the_rows_and_given_settings_win(rows):
    dataset = made_up("float32", rows)
    config = methods.configure(**recipe.completed({"hidden": 5}, dataset))
    steps = config.epochs * -(-rows // config.batch_size)
    assert 2_500 <= steps < 2_500 + rows / 100 and config.epochs <= 500
    assert (config.method, config.hidden, config.map) == ("vib", 5, "auto")
    assert recipe.completed({"cond": "partial"}, dataset)["map"] == "none"
    assert recipe.completed({"cond": "full"}, dataset)["method"] == "censored"


def test_wide_codes_get_more_noise_if_they_are_aligned():
    def gamma(columns, **options):
        x = np.random.default_rng(0).standard_normal((200, columns))
        rows = Split(x, np.arange(200)[:, None] % 2.0, None)
        group = Column("group", "categorical", ("0", "1"))
        schema = Schema(group, None, (Column("x", "gaussian"),) * columns)
        return recipe.completed(options, Dataset(schema, rows, rows))["gamma"]

    assert gamma(16) > gamma(15) == gamma(16, cond="partial")


def test_columns_of_few_values_get_more_noise():
    dataset = made_up("float32", 200)
    assert "blur" not in recipe.completed({"cond": "full"}, dataset)
    dataset.train.x.round(out=dataset.train.x)
    assert recipe.completed({"cond": "full"}, dataset)["blur"] > 0


@pytest.mark.slow
@pytest.mark.usefixtures("brief", "hasty")
def test_a_run_ends_aligned_and_serves_every_command(
    make_sites, acvae, refused, tmp_path, monkeypatch
):
    make_sites(200).to_csv(rows := tmp_path / "rows.csv", index=False)
    run = tmp_path / "run"
    command = "train", "--data", rows, "--nuisance=site", "--target=state", "--out", run
    with monkeypatch.context() as killed:
        killed.setattr(choice, "align", lambda *_: (_ for _ in ()).throw(OSError("killed")))
        refused(*command)
    assert "--resume" in refused("encode", run, rows, "-o", tmp_path / "z.csv")
    printed = acvae(*command, "--resume")
    assert "adversary" not in printed.partition("On the test set")[2]
    assert "acvae audit" in printed.splitlines()[-1] and chainer_acvae.load(run).alignment
    assert "identical" in acvae("verify", run)

    written = (run / "model.h5").stat().st_mtime_ns
    acvae("train", "--resume", "--out", run)
    assert (run / "model.h5").stat().st_mtime_ns == written
    acvae("audit", run, "--quick")
    acvae("report", run, "--out", tmp_path / "report")
    assert "highest AUC of a group" in (tmp_path / "report" / "runs.md").read_text()
    acvae("train", "--resume", "--epochs=6", "--out", run)
    assert "Nobody has measured" in acvae("encode", run, rows, "-o", tmp_path / "z.csv")
    assert chainer_acvae.align(run, tmp_path / "again", map="linear").maps_by_group


@pytest.mark.usefixtures("brief")
def test_the_command_the_estimator_and_a_sweep_share_it(make_sites, acvae, tmp_path):
    table = make_sites(200).drop(columns="state")
    table.to_csv(tmp_path / "rows.csv", index=False)
    files = {"data": tmp_path / "rows.csv", "test_data": tmp_path / "rows.csv"}
    trained = chainer_acvae.train(tmp_path / "run", **files, nuisance="site").config
    fitted = InvariantEncoder(nuisance="site", random_state=0).fit(table).model_.config
    lines = (f"{name} = {json.dumps(str(path))}\n" for name, path in files.items())
    (tmp_path / "grid.toml").write_text("".join(lines) + 'nuisance = "site"')
    (job,) = read_grid(str(tmp_path / "grid.toml"))
    assert set(trained.differences(fitted)) == {"data", "test_data", "nuisance"}
    assert not trained.differences(job.config) and trained.lambda_ > 0


@pytest.mark.usefixtures("brief")
def test_a_pipeline_that_is_given_the_nuisance_only_to_fit_predicts_without_it(make_sites):
    table = make_sites(200)
    pipeline = make_pipeline(InvariantEncoder(), LogisticRegression())
    x = table.filter(like="m")
    pipeline.fit(x, table.state, invariantencoder__sensitive_features=table.site)
    assert pipeline.predict(x).shape == (200,) and pipeline[0].model_.config.method == "vib"


def test_images_get_the_papers_weight(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(30, 4, 4), dtype=np.uint8)
    fitted = InvariantEncoder(epochs=1, hidden=4).fit(images, sensitive_features=np.arange(30) % 2)
    assert (fitted.model_.config.method, fitted.model_.config.lambda_) == ("censored", 20)


@pytest.mark.slow
@pytest.mark.parametrize("told", [False, True])
def test_its_codes_hide_the_site_and_keep_the_state(make_sites, told):
    table, fresh = make_sites(600), make_sites(900, seed=1)
    encoder = InvariantEncoder(nuisance="site", random_state=0)
    codes = encoder.fit(table.drop(columns="state"), table.state if told else None).transform(fresh)
    assert accuracy(codes, fresh.site) < 0.4 and accuracy(codes, fresh.state) > 0.9
