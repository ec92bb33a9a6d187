"""What users stored with a released version still opens. Never write tests/stored again."""

import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from sklearn.base import clone

import chainer_acvae
from chainer_acvae.core import L
from chainer_acvae.reporting.results import read_table, write_table
from tests.released.noise import as_released

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(autouse=True)
def released_noise(request):
    """An estimator's noise followed its random_state, and any other call's the seed 0."""
    with as_released(None if "pickle" in request.node.name else 0):
        yield


@pytest.fixture(params=sorted(STORED.glob("run-*")), ids=lambda path: path.name)
def run(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


def test_the_model_gives_its_stored_metrics(acvae, run):
    stored = json.loads((run / "metrics.json").read_text())
    again = json.loads(acvae("evaluate", run, "--json"))
    assert again.pop("weights_sha256") == stored["weights_sha256"]
    assert again == pytest.approx({name: stored[name] for name in again}, rel=1e-5, abs=1e-6)


def test_the_snapshot_goes_on(acvae, run):
    first = (run / "log.jsonl").read_text()
    acvae("train", "--resume", "--epochs=2", "--out", run)
    log = (run / "log.jsonl").read_text()
    assert log.startswith(first) and log.count("\n") == 2


@pytest.mark.parametrize("table", sorted(STORED.glob("runs-*.csv")), ids=lambda path: path.name)
def test_a_table_of_runs_keeps_every_cell(table, tmp_path):
    def filled_cells(path):
        rows = csv.DictReader(path.read_text().splitlines())
        return [{column: cell for column, cell in row.items() if cell} for row in rows]

    write_table(tmp_path / "runs.csv", read_table(table))
    assert filled_cells(tmp_path / "runs.csv") == filled_cells(table)


@pytest.fixture
def table_run(acvae, tmp_path):
    """An audited run on a user's table, told where that table is now."""
    run = shutil.copytree(STORED / "table-run-1", tmp_path / "runs" / "run")
    acvae("train", "--resume", "--data", STORED / "people.csv", "--out", run)
    return run


def test_a_run_on_a_table_reopens_its_data_and_goes_on(acvae, table_run):
    test_the_model_gives_its_stored_metrics(acvae, table_run)
    test_the_snapshot_goes_on(acvae, table_run)


@pytest.mark.parametrize("command", ["encode", "predict", "transfer --to=west"])
def test_a_model_of_a_table_gives_its_stored_results(acvae, tmp_path, command):
    name, *flags = command.split()
    out = tmp_path / "out.csv"
    acvae(name, STORED / "table-run-1", STORED / "people.csv", *flags, "--keep=id", "-o", out)
    expected = pd.read_csv(STORED / "table-results-1" / f"{name}.csv")
    pd.testing.assert_frame_equal(pd.read_csv(out), expected, rtol=1e-5, atol=1e-6)


def test_the_report_reads_a_stored_audit(acvae, table_run, tmp_path):
    acvae("report", table_run.parent, "--out", tmp_path / "report")
    (row,) = csv.DictReader((tmp_path / "report" / "runs.csv").read_text().splitlines())
    audit = json.loads((STORED / "table-run-1" / "audit.json").read_text())
    strict = [r for r in audit["results"] if (r["codes"], r["protocol"]) == ("sampled", "strict")]
    assert float(row["sampled_auc"]) == max(result["auc"] for result in strict)
    assert float(row["parity_gap"]) == audit["predictor"]["results"][0]["parity_gap"]


@pytest.mark.parametrize("method", ["censored", "invariant", "vib", "vfae", "xie"])
def test_a_pickled_encoder_gives_its_stored_codes(method):
    encoder = pickle.loads((STORED / "encoders-1" / f"{method}.pkl").read_bytes())
    people = pd.read_csv(STORED / "people.csv").dropna()
    X, site = people.drop(columns=["id", "site", "income"]), people["site"]
    expected = np.load(STORED / "encoders-1" / "codes.npz")[method]
    for each in (encoder, pickle.loads(pickle.dumps(encoder))):
        codes = each.transform(X, sensitive_features=site)
        np.testing.assert_allclose(codes, expected, rtol=1e-5, atol=1e-6)
        assert each.get_params()["method"] == method and each.notes_
        assert list(each.feature_names_in_) == list(X.columns)


def test_a_run_with_two_nuisances_reopens_its_data_and_goes_on(acvae, tmp_path):
    run = shutil.copytree(STORED / "table-run-2", tmp_path / "run")
    acvae("train", "--resume", "--data", STORED / "people.csv", "--out", run)
    test_a_run_on_a_table_reopens_its_data_and_goes_on(acvae, run)


@pytest.mark.parametrize("name", ["aligned-3", "tuned-3"])
def test_an_aligned_model_gives_its_stored_codes(name, tmp_path):
    sites, expected = pd.read_csv(STORED / "sites.csv"), np.load(STORED / "codes-3.npz")
    chainer_acvae.load(STORED / name).save(tmp_path / "model.h5")
    for model in map(chainer_acvae.load, (STORED / name, tmp_path)):
        np.testing.assert_allclose(model.encode(sites), expected[name], rtol=1e-5, atol=1e-5)


def test_an_aligned_model_decodes_as_it_did():
    moved = chainer_acvae.load(STORED / "aligned-3").transfer(
        pd.read_csv(STORED / "sites.csv"), to="west"
    )
    expected = np.load(STORED / "codes-3.npz")["transfer"]
    np.testing.assert_allclose(moved[["a", "b"]], expected, rtol=1e-5, atol=1e-5)


def test_a_pickled_aligned_encoder_gives_its_stored_codes():
    encoder = pickle.loads((STORED / "encoder-3.pkl").read_bytes())
    codes = encoder.transform(pd.read_csv(STORED / "sites.csv").drop(columns="state"))
    np.testing.assert_allclose(codes, np.load(STORED / "codes-3.npz")["encoder"], 1e-5, 1e-5)


def test_an_aligned_model_exports_as_it_did(acvae, tmp_path):
    def content(path):
        with safetensors.safe_open(path, "numpy") as file:
            about = json.loads(file.metadata()["acvae"])
        return {key: about[key] for key in ("columns", "alignment")} | {
            name: array.tolist() for name, array in safetensors.numpy.load_file(path).items()
        }

    acvae("export", STORED / "aligned-3", "-o", again := tmp_path / "again.safetensors")
    assert content(again) == content(STORED / "exports" / "export-2.safetensors")


@pytest.mark.filterwarnings("ignore:Warning. without fresh noise")
def test_versions_4_and_5_give_their_stored_means():
    sites, expected = pd.read_csv(STORED / "sites.csv"), np.load(STORED / "means-4.npz")
    means = chainer_acvae.load(STORED / "aligned-4").encode(sites, mean=True)
    np.testing.assert_allclose(means, expected["aligned"], 1e-5, 1e-5)
    for version, x in (4, sites.drop(columns="state")), (5, np.load(STORED / "windows.npz")["x"]):
        encoder = pickle.loads((STORED / f"encoder-{version}.pkl").read_bytes())
        assert np.isfinite(encoder.transform(x)).all()
        means = encoder.set_params(mean=True).transform(x)
        np.testing.assert_allclose(means, expected[f"encoder{version}"], 1e-5, 1e-5)


def test_new_graphs_give_the_codes_of_stored_ones(acvae, tmp_path):
    rng = np.random.default_rng(0)
    for name, run in ("export-3.onnx", "aligned-4"), ("export-4.onnx", "conv-run-5"):
        acvae("export", STORED / run, "-o", tmp_path / name)
        old, new = (
            onnxruntime.InferenceSession(at / name) for at in (STORED / "exports", tmp_path)
        )
        feed = {each.name: rng.random((5, each.shape[1]), "float32") for each in old.get_inputs()}
        doubled = {name: a.astype(float) if name == "noise" else a for name, a in feed.items()}
        codes = new.run(["z"], doubled)
        np.testing.assert_allclose(codes, old.run(["z"], feed), 1e-5, 1e-5)


def test_a_pickle_without_fingerprints_gives_its_stored_codes():
    encoder = pickle.loads((STORED / "encoder-2.pkl").read_bytes())
    codes = encoder.transform(pd.read_csv(STORED / "sites.csv").drop(columns="state"))
    np.testing.assert_allclose(codes, np.load(STORED / "codes-2.npz")["encoder"], 1e-5, 1e-5)
    assert clone(encoder).get_params()["network"] == "mlp"


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("colour-run-1", {"data": "colours.npz"}),  # flattened to Gaussian columns
        ("sheet-run-4", {"data": "genes.csv", "samples": "sheet.csv"}),
        ("conv-run-5", {"data": "windows.npz"}),
    ],
)
def test_runs_on_other_layouts_reopen_their_data_and_go_on(acvae, tmp_path, name, files):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    acvae("train", "--resume", "--out", run, *(f"--{k}={STORED / v}" for k, v in files.items()))
    test_a_run_on_a_table_reopens_its_data_and_goes_on(acvae, run)


def test_models_of_arrays_give_their_stored_codes():
    def linear(spec):
        return L.Linear(spec.outputs) if spec.name == "encoder" else None

    expected = {**np.load(STORED / "codes-2.npz"), **np.load(STORED / "codes-5.npz")}
    for name, stored, network, rows in [
        ("colours", "colour-run-1", None, np.load(STORED / "colours.npz")),
        ("conv", "conv-run-5", None, np.load(STORED / "windows.npz")),
        ("own", "own-5.h5", linear, np.load(STORED / "windows.npz")),
    ]:
        codes = chainer_acvae.load(STORED / stored, network=network).encode(rows["x"], rows["s"])
        np.testing.assert_allclose(codes, expected[name], rtol=1e-5, atol=1e-5)
