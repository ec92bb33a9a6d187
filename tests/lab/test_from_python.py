"""`train` with rows in memory, and with a Trainer's extensions."""

import json

import numpy as np
import pandas as pd
import pytest

import chainer_acvae
from chainer_acvae import AcvaeError
from chainer_acvae.core import chainer

extensions = chainer.training.extensions
pytestmark = pytest.mark.filterwarnings("ignore:Using the stock engine")

FORMS = {
    "tuple": lambda x, s: (x, s),
    "dictionary": lambda x, s: {"x": x, "s": list(s)},
    "TupleDataset": chainer.datasets.TupleDataset,
    "DictDataset": lambda x, s: chainer.datasets.DictDataset(x=x, s=s),
    "SubDataset": lambda x, s: chainer.datasets.SubDataset(list(zip(x, s, strict=True)), 0, 60),
}


@pytest.fixture(scope="module")
def from_the_file(settings, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("chainer_acvae.figures.run.draw_run", lambda *_: [])
        return chainer_acvae.train(tmp_path_factory.mktemp("run"), **settings).weights()


@pytest.mark.parametrize("form", FORMS)
def test_rows_in_memory_train_as_their_file_does(form, rows, settings, from_the_file, tmp_path):
    model = chainer_acvae.train(tmp_path, **settings | {"data": FORMS[form](*rows)})
    np.testing.assert_equal(model.weights(), from_the_file)


@pytest.mark.slow
def test_a_dataframe_trains_as_its_file_does(settings, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=60).round(3), "job": ["p", "q", "r"] * 20})
    table["site"] = pd.Categorical(["north", "south"] * 30)
    table.loc[5, "job"] = None
    table.to_csv(tmp_path / "t.csv", index=False)
    forms = tmp_path / "t.csv", table, {"x": table[["a", "job"]], "site": table["site"]}
    first, *others = (
        chainer_acvae.train(tmp_path / str(n), **settings | {"data": data, "nuisance": "site"})
        for n, data in enumerate(forms)
    )
    for model in others:
        np.testing.assert_equal(model.weights(), first.weights())


@pytest.mark.slow
def test_such_a_run_moves_resumes_and_verifies(rows, settings, acvae, tmp_path):
    x, s = rows
    labels = np.array(["a", "b", "c"], object)[s]
    given = settings | {"data": (x[:40], labels[:40]), "test_data": (x[40:], labels[40:])}
    unbroken = chainer_acvae.train(tmp_path / "unbroken", **given).weights()
    chainer_acvae.train(tmp_path / "first", **given | {"epochs": 1})
    run = (tmp_path / "first").rename(tmp_path / "moved")
    files = sorted(run.iterdir())
    with pytest.raises(AcvaeError, match="its data"):
        chainer_acvae.train(run, resume=True, data=(1 - x[:40], labels[:40]))
    assert sorted(run.iterdir()) == files
    assert "ELBO" in acvae("evaluate", run)
    acvae("train", "--out", run, "--resume", "--epochs=2")
    np.testing.assert_equal(chainer_acvae.train(run, resume=True, **given).weights(), unbroken)
    assert chainer_acvae.verify(run)
    stored = (run / "model.h5").read_bytes()
    assert str(tmp_path).encode() not in stored and x[0].tobytes() not in stored


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (np.zeros((60, 4)), r"\(x, s\)"),
        (7, r"\(x, s\)"),
        ([], r"\(x, s\)"),
        ((np.zeros((60, 4)), np.zeros(59)), "60 rows"),
        ((pd.DataFrame({"a": range(60)}), pd.Series(range(60))[::-1]), "index"),
        (pd.DataFrame({"a": np.arange(60.0)}), "nuisance"),
    ],
)
def test_refused_rows_are_not_left_on_disk(data, named, settings, tmp_path):
    with pytest.raises(AcvaeError, match=named):
        chainer_acvae.train(tmp_path, **settings | {"data": data})
    assert not list(tmp_path.iterdir())


def test_chainers_extensions_look_on(settings, from_the_file, tmp_path):
    watching = [
        extensions.LogReport(),
        extensions.PrintReport(["epoch", "elbo"], out=(printed := (tmp_path / "out").open("w"))),
        extensions.ProgressBar(update_interval=1, out=printed),
        extensions.observe_lr(),
        (extensions.snapshot(), (2, "epoch")),
    ]
    run = tmp_path / "run"
    with printed, pytest.warns(UserWarning, match="stock"):
        chainer_acvae.methods.engine_rule._warned.clear()
        model = chainer_acvae.train(run, extensions=watching, **settings)
    np.testing.assert_equal(model.weights(), from_the_file)
    assert json.loads((run / "config.json").read_text())["engine"] == "stock"
    ours = [json.loads(line)["elbo"] for line in (run / "log.jsonl").read_text().splitlines()]
    assert [entry["elbo"] for entry in json.loads((run / "log").read_text())] == ours
    (snapshot,) = run.glob("snapshot_iter_*")
    assert snapshot.name == "snapshot_iter_6"  # 48 rows make three batches
    again = chainer_acvae.train(tmp_path / "again", **settings | {"weights": snapshot, "epochs": 0})
    np.testing.assert_equal(again.weights(), from_the_file)


def meddling():
    def clip(trainer):
        for parameter in trainer.updater.get_optimizer("main").target.params():
            parameter.array.clip(-0.2, 0.2, out=parameter.array)

    return [clip, (extensions.ExponentialShift("alpha", 0.5), (1, "epoch")), extensions.LogReport()]


@pytest.mark.slow
def test_extensions_that_change_the_training(settings, acvae, refused, tmp_path):
    given, run = settings | {"epochs": 3}, tmp_path / "run"
    unbroken = chainer_acvae.train(tmp_path / "unbroken", extensions=meddling(), **given)
    assert unbroken.method.optimizers["main"].alpha == pytest.approx(1e-3 / 8)
    chainer_acvae.train(run, extensions=meddling(), **given | {"epochs": 1})
    assert "ExponentialShift" in refused("train", "--out", run, "--resume", "--epochs=3")
    chainer_acvae.train(run, resume=True, epochs=3, extensions=meddling())
    stored = chainer_acvae.load(run).weights()
    np.testing.assert_equal(stored, unbroken.weights())
    assert np.abs(stored["encoder/l1/W"]).max() == np.float32(0.2)
    log = (run / "log").read_text()
    assert [entry["epoch"] for entry in json.loads(log)] == [1, 2, 3]
    assert chainer_acvae.verify(run, extensions=meddling())
    assert (run / "log").read_text() == log
    with pytest.warns(UserWarning, match="ExponentialShift"):
        assert not chainer_acvae.verify(run)


@pytest.mark.slow
def test_a_rate_that_an_extension_set_once_outlasts_a_resume(settings, tmp_path):
    def slow_down(trainer):
        if trainer.updater.iteration == 1:
            trainer.updater.get_optimizer("main").alpha = 1e-5

    chainer_acvae.train(tmp_path, extensions=[slow_down], **settings | {"epochs": 1})
    model = chainer_acvae.train(tmp_path, resume=True, epochs=2, extensions=[slow_down])
    assert model.method.optimizers["main"].alpha == 1e-5


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"extensions": [print], "engine": "fused"}, "engine='stock'"),
        ({"extensions": [print], "engine": "portable"}, "engine='stock'"),
        ({"extensions": extensions.LogReport()}, "extensions"),
        ({"extensions": ["LogReport"]}, "extensions"),
        ({"extensions": [(print, (1, "week"))]}, "extensions"),
    ],
)
def test_refused_extensions(given, named, settings, tmp_path):
    with pytest.raises(AcvaeError, match=named):
        chainer_acvae.train(tmp_path, **settings | given)
    assert not list(tmp_path.iterdir())


def test_what_has_state_serves_one_run(settings, tmp_path):
    def stateless(trainer): ...

    shift, trigger = (
        extensions.ExponentialShift("alpha", 0.5),
        chainer.training.get_trigger((2, "iteration")),
    )
    chainer_acvae.train(tmp_path, extensions=[shift, (stateless, trigger)], **settings)
    for used, name in (shift, "ExponentialShift"), ((stateless, trigger), "stateless"):
        with pytest.raises(AcvaeError, match=name):
            chainer_acvae.verify(tmp_path, extensions=[used])
    with pytest.warns(UserWarning, match="ExponentialShift") as caught:
        other = extensions.ExponentialShift("alpha", 0.9)
        assert not chainer_acvae.verify(tmp_path, extensions=[other, stateless])
    assert "--engine" not in str(caught[-1].message)
