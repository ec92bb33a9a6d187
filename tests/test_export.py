"""`acvae export`, read back by other libraries and prepared from the file's metadata alone."""

import json
import re
import sys
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors
import scipy.stats

import chainer_acvae
from chainer_acvae import cli, data
from chainer_acvae.core import stream
from parity.checking.tolerances import RELATIVE

STORED = Path(__file__).with_name("stored")
PEOPLE = STORED / "people.csv"
TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


def close(got, expected):
    np.testing.assert_allclose(got, expected, 0, RELATIVE["float32"] * np.abs(expected).max())


def exported(run, path, *options):
    assert cli.main(["export", str(run), "-o", str(path), *options]) == 0
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run_graph(**given):
        feed = {
            each.name: given[each.name].astype(TYPES[each.type]) for each in session.get_inputs()
        }
        return dict(zip(names, session.run(None, feed), strict=True))

    return run_graph, json.loads(session.get_modelmeta().custom_metadata_map["acvae"])


def prepared(frame, columns):
    blocks = []
    for column in columns:
        values = frame[column["name"]]
        if "categories" in column:
            one_hot = values.astype(str).to_numpy()[:, None] == np.array(column["categories"])
            blocks.append(one_hot if column["kind"] == "categorical" else one_hot[:, 1:])
        else:
            blocks.append(((values - column["mean"]) / column["scale"]).to_numpy()[:, None])
    return np.hstack(blocks)


def test_onnx_runtime_gives_the_shipped_models_codes_and_images(tmp_path, capsys):
    model = chainer_acvae.load("pretrained")
    test = data.load(model.config).test[:500]
    graph, _ = exported("pretrained", tmp_path / "model.onnx")
    assert "bytes / 255" in capsys.readouterr().out
    s, sevens = np.eye(10)[test.s[:, 0].astype(int)], np.eye(10)[[7] * 500]
    found = graph(x=test.x, s=s, noise=stream(0, "codes").standard_normal((500, 20)), to=sevens)
    close(found["z"], model.codes(test.x, test.s))
    close(found["mean"], model.codes(test.x, test.s, mean=True))
    close(1 / (1 + np.exp(-found["decoded"])), model.decode(found["z"], 7))
    decoder, _ = exported("pretrained", tmp_path / "decoder.onnx", "--part", "decoder")
    close(decoder(z=found["z"], to=sevens)["decoded"], found["decoded"])


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("method", ["vib", "vfae", "xie"])
def test_a_tables_model_is_usable_from_its_metadata(tmp_path, method):
    settings = chainer_acvae.load(STORED / "table-run-1").config
    roles = {name: getattr(settings, name) for name in ("nuisance", "target", "ignore")}
    small = {"epochs": 1, "hidden": 7, "latent": 3, "device": "cpu"}
    model = chainer_acvae.train(tmp_path / "run", data=PEOPLE, method=method, **roles, **small)
    graph, about = exported(tmp_path / "run", tmp_path / "model.onnx")
    frame = pd.read_csv(PEOPLE).dropna()
    x, s = (prepared(frame, about["columns"][name]) for name in "xs")
    found = graph(x=x, s=s, to=s, noise=np.zeros((len(x), 3)))
    close(found["z"], model.encode(frame, mean=True))
    labels = np.array(about["columns"]["y"][0]["categories"])[found["predicted"].argmax(axis=1)]
    assert list(labels) == list(map(str, model.predict(frame, mean=True)))


def test_safetensors_hold_the_weights_of_model_h5(tmp_path):
    assert cli.main(["export", str(STORED / "run-1"), "-o", str(tmp_path / "m.safetensors")]) == 0
    with safetensors.safe_open(tmp_path / "m.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["acvae"])["version"] == 5 and len(file.keys()) == 16
        with h5py.File(STORED / "run-1" / "model.h5") as stored:
            for name in file.keys():  # noqa: SIM118
                np.testing.assert_array_equal(file.get_tensor(name), stored[name])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "model.pt"], ".safetensors, .onnx or .npz"),
        (["-o", "model.onnx", "--part", "predictor"], "has no predictor"),
        (["-o", "model.onnx"], "pip install onnx"),
    ],
)
def test_bad_requests_get_one_line(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "chainer_acvae.inference.export.onnx_graph", raising=False)
    monkeypatch.delattr("chainer_acvae.inference.export.onnx_graph", raising=False)
    assert cli.main(["export", "pretrained", *options]) == 2
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_the_printed_recipe_serves_timestamps(acvae, tmp_path):
    seconds = 1_700_000_004.37 + np.random.default_rng(0).normal(size=40)
    rows = pd.DataFrame({"time": seconds, "site": ["a", "b"] * 20})
    encoder = chainer_acvae.InvariantEncoder(nuisance="site", epochs=1, mean=True).fit(rows)
    encoder.model_.save(tmp_path / "model.h5")
    printed = acvae("export", tmp_path / "model.h5", "-o", tmp_path / "model.safetensors")
    mean, scale = map(float, re.search(r"\(time - (\S+)\) / (\S+)", printed).groups())
    np.testing.assert_allclose((seconds - mean) / scale, scipy.stats.zscore(seconds), atol=1e-5)
    assert "in float64" in printed
