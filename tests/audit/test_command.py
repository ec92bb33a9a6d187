"""`acvae audit` on trained runs: its files, its words and its refusals."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from chainer_acvae import cli
from chainer_acvae.auditing import features, training, trees, whole
from chainer_acvae.auditing import model as run
from chainer_acvae.auditing.bound import bound
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.core import storage
from chainer_acvae.data import Column
from chainer_acvae.figures import leakage, save
from chainer_acvae.folders.auditing import FILES, audit_run
from chainer_acvae.inference.model import Model
from chainer_acvae.methods import METHODS
from chainer_acvae.nn.layout import Layout
from chainer_acvae.training.saved import open_run

AWKWARD = ["$\\frac{$", "_b"]


@pytest.fixture(autouse=True)
def hasty(monkeypatch):
    monkeypatch.setattr(training, "STEPS", 8)
    monkeypatch.setattr(trees, "MAX_ROUNDS", 3)
    monkeypatch.setattr(trees, "EXTRA_TREES", 3)


def train(folder, method, nuisance="group", target="label"):
    rng = np.random.default_rng(0)
    lines = ["a,b,group,age,label"]
    for a, b, age in rng.standard_normal((150, 3)):
        lines.append(f"{a},{b},{AWKWARD[int(a > -0.5)]},{age + a},{'yes' if b > 0 else 'no'}")
    (folder / "table.csv").write_text("\n".join(lines))
    flags = {"data": folder / "table.csv", "nuisance": nuisance, "target": target}
    flags |= {"method": method, "epochs": 1, "latent": 2, "hidden": 4, "out": folder / "run"}
    flags |= {"device": "cpu", "engine": "stock", "threads": 1}
    assert cli.main(["train", *(f"--{name}={value}" for name, value in flags.items())]) == 0
    return folder / "run"


@pytest.fixture(scope="module")
def vib(tmp_path_factory):
    return train(tmp_path_factory.mktemp("vib"), "vib")


def test_the_command_prints_a_table_and_writes_its_files(vib, acvae, monkeypatch):
    noises, codes = {}, Model.codes

    def spy(self, x, s, *, mean=False, seed=0):
        noises.setdefault(len(x), seed)
        return codes(self, x, s, mean=mean, seed=seed)

    monkeypatch.setattr(Model, "codes", spy)
    printed = acvae("audit", vib)
    audit = storage.read_json(vib / "audit.json")
    json.dumps(audit, allow_nan=False)
    assert noises[120] != noises[30]
    assert printed.startswith(audit["verdict"]) and printed.count("\n") <= 24
    printed = (vib / "audit.txt").read_text("utf-8")
    assert "There is no bound" not in printed and "tsne" not in audit
    assert audit["bound"]["auc"] > audit["bound"]["estimate"]
    for words in ("On sampled codes", "On posterior means", "On raw features", "parity gap"):
        assert words in printed
    kinds = [result["codes"] for result in audit["results"]]
    assert kinds == ["sampled"] * 22 + ["mean"] * 12 + ["raw"] * 4
    metrics = json.loads((vib / "metrics.json").read_text())
    assert audit["weights_sha256"] == metrics["weights_sha256"]
    assert all((vib / name).read_bytes().startswith(b"\x89PNG") for name in FILES[1:3])

    model, dataset = open_run(vib)
    s, y = dataset.test.s[:, 0], dataset.test.y[:, 0]
    guesses = model.predictor_outputs(model.codes(dataset.test.x, None, mean=True)).argmax(axis=1)
    on_means = audit["predictor"]["results"][1]
    assert on_means["accuracy"] == (guesses == y).mean()
    assert on_means["parity_gap"] == pytest.approx(
        abs(guesses[s == 0].mean() - guesses[s == 1].mean())
    )
    assert audit["majority_share"] == pytest.approx(max(s.mean(), 1 - s.mean()))


def test_a_seed_gives_one_audit_of_a_bounded_number_of_rows(vib, monkeypatch):
    monkeypatch.setattr(whole, "MAX_TRAINING_ROWS", 40)
    monkeypatch.setattr(whole, "MAX_TEST_ROWS", 25)
    first, again, other = (run.audit_model(*open_run(vib), whole.Options(n)) for n in (0, 0, 1))
    assert first == again and first["results"] != other["results"]
    assert first["rows"] == {"fit": 34, "validation": 6, "test": 25}


def test_a_deterministic_encoder_and_a_continuous_nuisance(tmp_path, acvae):
    model = shutil.copy(train(tmp_path, "xie", "age", "b") / "model.h5", tmp_path / "mine.h5")
    acvae("audit", model, "--quick")
    printed = (tmp_path / "mine-audit" / "audit.txt").read_text("utf-8")
    audit = storage.read_json(tmp_path / "mine-audit" / "audit.json")
    assert "On deterministic codes" in printed and "R²" in printed and "the bins of age" in printed
    assert audit["bound"] is None and "as the nuisance is continuous" in printed
    assert list(audit["codes"]) == ["sampled", "raw"] and len(audit["results"]) == 17
    assert "r2" in audit["predictor"]["results"][0]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_method_can_be_audited(tmp_path, method):
    audit = audit_run(train(tmp_path, method))
    assert ("mean" in audit["worst"]) == bool(METHODS[method].noise_draws)
    assert bool(audit["predictor"]) == METHODS[method].supervised


def test_fresh_rows_are_audited_apart_and_need_no_target(vib, acvae, refused, tmp_path):
    table, fresh = pd.read_csv(vib.parent / "table.csv"), tmp_path / "later.csv"
    table.assign(a=table.a + 0.01).drop(columns="label")[:70].to_csv(fresh, index=False)
    acvae("audit", vib, "--test-data", fresh, "--quick")
    printed = (vib / "audit-later" / "audit.txt").read_text("utf-8")
    audit = storage.read_json(vib / "audit-later" / "audit.json")
    assert "on 70 fresh rows" in printed and "training rows, so" not in printed
    assert audit["rows"] == {"fit": 102, "validation": 18, "test": 70} and audit["kept"] is None
    assert audit["test_data"] == "later.csv"
    assert "patient" not in printed and len(audit["results"]) == 31

    printed = acvae("audit", vib, "--test-data", vib.parent / "table.csv", "-o", tmp_path)
    assert "Warning: 80% of the rows" in printed and "keep label with accuracy" in printed
    table.drop(columns="group").to_csv(fresh, index=False)
    assert "no column 'group'" in refused("audit", vib, "--test-data", fresh)
    assert "no file" in refused("audit", vib, "--test-data", tmp_path / "none.csv")


def test_refusals(vib, tmp_path, refused):
    assert "neither a model nor a run" in refused("audit", tmp_path)
    (tmp_path / "model.h5").write_bytes((vib / "model.h5").read_bytes()[:500])
    assert "damaged" in refused("audit", tmp_path)
    assert "as a folder" in refused("audit", vib, "--out", tmp_path / "model.h5")


def test_many_raw_features_give_way_to_their_principal_components(monkeypatch):
    monkeypatch.setattr(features, "CELLS_AT_ONCE", 500 * 70)
    stored = np.random.default_rng(0).integers(5, size=(300, 1)).astype("float32") * 100
    raw, words = features.raw_features(Pair(stored, stored[:9]), Layout.of(categorical=(500,)), 0)
    assert raw.train.shape == (300, 64) and words == "raw features (64 principal components)"
    squared_distances = ((raw.train[:, None] - raw.test) ** 2).sum(axis=2)
    np.testing.assert_allclose(squared_distances, 2 * (stored != stored[:9].T), atol=1e-4)


def test_names_stay_text_and_the_majority_is_red(tmp_path):
    axes, points = Figure().add_subplot(), np.array([[0, 0], [1, 1], [2, 0]])
    column = Column("$x", "categorical", tuple(AWKWARD))
    leakage.draw_tsne(axes, points, column, np.array([0, 1, 1]), legend=True)
    save(axes.figure, tmp_path / "tsne.png")
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [r"\$\frac{\$", "_b"]
    assert axes.collections[0].get_facecolors()[:, :3].argmax(axis=1).tolist() == [2, 0, 0]


@pytest.mark.parametrize("z", [np.ones((10, 3)), np.arange(10.0)[:, None]])
def test_tsne_of_constant_codes_and_of_one_column(z):
    points = features.tsne_points(z, seed=0)
    assert points.shape == (10, 2) and np.isfinite(points).all()


@pytest.mark.parametrize("quick", [False, True])
def test_each_kind_of_code_meets_its_own_adversaries_and_the_test_rows_are_described(
    vib, monkeypatch, quick
):
    met = {}

    def attack(adversary, rows, kind, *_):
        met.setdefault(kind, (rows.codes[kind], []))[1].append(adversary.adversary)
        found = {"auc": 0.5, "auc_interval": [0.4, 0.6], "accuracy": 0.5, "p_value": 1, "leak": 0.5}
        return {"codes": kind, **adversary._asdict(), **found}

    monkeypatch.setattr(whole, "attack", attack)
    monkeypatch.setattr(whole, "tsne_points", lambda z, seed: z[:, :2].astype(float))
    model, dataset = open_run(vib)
    audit, test = (
        run.audit_model(model, dataset, whole.Options(quick=quick, tsne=True)),
        dataset.test,
    )
    usual = ["mlp"] * 8 + ["wide", "trees", "extra"]
    with_noise = ["clusters", "densities", "densities", "mlp", "extra", "densities"]
    assert {kind: names for kind, (_, names) in met.items()} == {
        "sampled": usual
        + ["patient", "held_out", "patient", "copula", "sequential", "mixture", "offsets"]
        * (not quick)
        + with_noise,
        "mean": usual + ["patient"] * (not quick),
        "raw": ["mlp", "mlp", "trees", "extra"],
    }
    for side, rows in enumerate((dataset.train, test)):
        means, sampled = (met[kind][0][side] for kind in ("mean", "sampled"))
        np.testing.assert_array_equal(means, model.encoded(rows.x, rows.s)[:, :2])
        assert (sampled != means).all()
    assert audit["rows"] == {"fit": 102, "validation": 18, "test": 30}
    for part, labels in (audit, test.s), (audit["kept"], test.y), (audit["predictor"], test.y):
        assert part["majority_share"] == pytest.approx(max(labels.mean(), 1 - labels.mean()))
    assert audit["held_out"] == "test" and not audit["nuisance"]["new_groups"]
    for_new_rows = bound(model.posteriors(test.x, test.s), test.s[:, 0], None, 0)
    assert audit["bound"] == for_new_rows._asdict() | {"rows": "new"}
    (group, c), (label, y) = audit["tsne"]["colours"]
    assert (group.name, label.name, audit["floor"]["target"]) == ("group", "label", "label")
    np.testing.assert_array_equal(np.c_[c, y], np.c_[test.s, test.y])
    np.testing.assert_array_equal(audit["tsne"]["points"]["sampled"], met["sampled"][0].test)


def test_the_parity_gap_of_a_continuous_nuisance_is_between_its_quartiles(tmp_path):
    model, dataset = open_run(train(tmp_path, "vib", "age", "b"))
    z, age = model.codes(dataset.test.x, dataset.test.s), dataset.test.s[:, 0]
    found = run._predictor(model, dataset.test, {"sampled": Pair(None, z)})
    means = pd.Series(model.predictor_outputs(z)[:, 0]).groupby(pd.qcut(age, 4)).mean()
    assert found["results"][0]["parity_gap"] == pytest.approx(np.ptp(means), abs=1e-6)
    assert found["majority_share"] is None
