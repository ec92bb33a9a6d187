"""Users' own links."""

import json
import pickle
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import chainer_acvae
from chainer_acvae import AcvaeError, NetworkSpec
from chainer_acvae.core import F, L, chainer
from chainer_acvae.sweeps import cluster
from chainer_acvae.sweeps.trials import in_this_process
from tests.networks.conftest import windows

PAGE = Path(__file__).parents[2] / "docs" / "networks.md"


class Net(chainer.Chain):
    """With all that makes a run hard to repeat: lazy sizes, dropout, statistics and a scalar."""

    def __init__(self, outputs, activation=F.relu, width=6, dropout=0.2):
        super().__init__()
        self.activation, self.dropout = activation, dropout
        with self.init_scope():
            self.first, self.norm = L.Linear(None, width), L.BatchNormalization(axis=0)
            self.last = L.Linear(None, outputs)
            self.gain = chainer.Parameter(np.array(0.9, "float32"))

    def forward(self, *inputs):
        h = self.norm(self.first(F.concat([F.reshape(each, (len(each), -1)) for each in inputs])))
        h = self.activation(h)
        return self.gain * self.last(F.dropout(h, self.dropout) if self.dropout else h)


def networks(spec):
    return Net(spec.outputs)


def encoder(link_for):
    return lambda spec: link_for(spec) if spec.name == "encoder" else None


@pytest.fixture(scope="module")
def settings(signals, tiny):
    return {"data": signals, "method": "vib", **tiny}


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    return folder, chainer_acvae.train(folder, network=networks, **settings)


def test_the_function_is_asked_for_each_network(settings, tmp_path):
    asked = []
    chainer_acvae.train(tmp_path, network=asked.append, **settings | {"method": "vfae"})
    assert asked[:4] == [
        NetworkSpec("encoder", (2, 21), 3, 2, 6),
        NetworkSpec("decoder", (2, 21), 3, 2, 84),
        NetworkSpec("adversary", (2, 21), 3, 0, 2),
        NetworkSpec("predictor", (2, 21), 3, 0, 2),
    ]


def test_an_encoder_sees_colours_first(tiny, tmp_path):
    x = np.random.default_rng(0).random((20, 5, 6, 3))
    np.savez(tmp_path / "rgb.npz", x=x, s=np.arange(20) % 2)
    colours = encoder(lambda spec: chainer.Sequential(lambda x: F.tile(F.mean(x, (2, 3)), 2)))
    options = {"data": tmp_path / "rgb.npz", "cond": "partial", **tiny}
    model = chainer_acvae.train(tmp_path / "run", network=colours, **options)
    np.testing.assert_allclose(model.encode(x, mean=True), x.mean((1, 2)), rtol=1e-5)


@pytest.mark.usefixtures("one_noise")
def test_it_loads_resumes_and_verifies_to_the_bit(run, settings, signals, tmp_path):
    (folder, model), x = run, np.load(signals)["x"]
    again = chainer_acvae.load(folder, network=networks)
    np.testing.assert_array_equal(again.encode(x), model.encode(x))
    np.random.seed(1)
    chainer_acvae.train(tmp_path, network=networks, **settings | {"epochs": 1})
    assert np.random.random() == np.random.RandomState(1).random()  # the user's own stream
    chainer_acvae.train(tmp_path, resume=True, epochs=2, network=networks)
    assert (tmp_path / "log.jsonl").read_text() == (folder / "log.jsonl").read_text()
    assert chainer_acvae.verify(tmp_path, network=networks)
    with pytest.warns(UserWarning, match="epoch 1"):  # only in training
        assert not chainer_acvae.verify(folder, network=lambda s: Net(s.outputs, dropout=0.5))


def test_no_file_names_code(run, refused):
    folder, model = run
    config = json.loads((folder / "config.json").read_text())
    assert (config["network"], config["engine"]) == ("own", "stock")
    assert not any(b"test_own" in file.read_bytes() for file in folder.iterdir())
    assert "--network FILE.py:FUNCTION" in refused("evaluate", folder)
    with pytest.raises(AcvaeError, match="network=FUNCTION"):
        chainer_acvae.train(folder, resume=True, epochs=3)
    with pytest.raises(AcvaeError, match="model.save"):
        pickle.dumps(model)
    with pytest.raises(AcvaeError, match="network='mlp'"):
        chainer_acvae.load("pretrained", network=networks)


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda spec: Net(spec.outputs, F.leaky_relu), "encoder"),
        (lambda spec: Net(spec.outputs, width=1), r"first/W.*\(6, 3\).*\(1, 3\)"),
        (encoder(networks), "l1/W"),
    ],
)
def test_another_function_is_refused(run, other, cause):
    before = {file: file.read_bytes() for file in run[0].iterdir()}
    for opening in chainer_acvae.load, chainer_acvae.verify:
        with pytest.raises(AcvaeError, match=f"model.h5.*{cause}"):
            opening(run[0], network=other)
    with pytest.raises(AcvaeError, match=f"snapshot.h5.*{cause}"):
        chainer_acvae.train(run[0], resume=True, epochs=3, network=other)
    assert before == {file: file.read_bytes() for file in run[0].iterdir()}


def noisy(spec):
    return chainer.Sequential(L.Linear(6), lambda h: F.gaussian(h, h))


def with_a_spare_layer(spec):
    with (net := Net(6)).init_scope():
        net.spare = L.Linear(3)
    return net


@pytest.mark.parametrize(
    ("link_for", "cause"),
    [
        (lambda spec: L.Linear(3), r"encoder.* 6 .*\(3, 3\)"),
        (lambda spec: L.Linear(5, 6), r"encoder.*\(x\).*InvalidType"),
        (lambda spec: chainer.Sequential(lambda x: (x, x)), "encoder.*tuple"),
        (lambda spec: F.relu, "encoder.*link.*function"),
        (lambda spec: spec.width, "encoder.*AttributeError.*width"),
        (noisy, "random numbers.*chainer.config.train"),
        (with_a_spare_layer, "encoder.*spare/W"),
    ],
)
def test_a_link_that_cannot_work_is_refused_before_training(settings, tmp_path, link_for, cause):
    with pytest.raises(AcvaeError, match=cause):
        chainer_acvae.train(tmp_path / "run", network=encoder(link_for), **settings)
    assert not list(tmp_path.iterdir())


def test_one_link_cannot_serve_two_models(settings, tmp_path):
    link = L.Linear(42, 6)
    with pytest.raises(AcvaeError, match="encoder.*new link"):
        chainer_acvae.train(tmp_path, network=encoder(lambda spec: link), **settings)


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [("x = (", "f", "SyntaxError"), ("", "f", "'f'"), ("", "", "FILE.py:FUNCTION")],
)
def test_a_bad_file_gets_one_line(refused, run, tmp_path, text, name, cause):
    (file := tmp_path / "nets.py").write_text(text)
    assert cause in refused("evaluate", run[0], f"--network={file}:{name}")


@pytest.mark.usefixtures("one_noise")
def test_the_manuals_page(acvae, signals, run_onnx, hasty, tmp_path, monkeypatch):
    text = PAGE.read_text(encoding="utf-8")
    own, usage = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert own.count("\n") < 25
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("chainer_acvae.aligning.aligner.HEAD_STEPS", 20)
    Path("my_networks.py").write_text(own)
    Path("windows.npz").write_bytes(signals.read_bytes())
    exec(usage, found := {})
    del sys.modules["my_networks"]
    assert found["audit"]["predictor"]["target"] == "y" and found["aligned"].config.epochs == 10
    for command in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)[1].splitlines():
        acvae(*shlex.split(command)[1:])
    x, s, _ = np.load(signals).values()
    codes = np.loadtxt("codes.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(codes, found["aligned"].encode(x, s), rtol=1e-5)
    columns = found["model"].schema.features
    rows = (x.reshape(120, -1) - [c.mean for c in columns]) / [c.scale for c in columns]
    z = run_onnx("mine.onnx", x=rows, noise=np.zeros((120, 20)), to=np.eye(2)[s])["z"]
    np.testing.assert_allclose(z, found["model"].encode(x, mean=True), atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Warning")
@pytest.mark.parametrize("network", ["conv", encoder(networks)], ids=["conv", "own"])
def test_tuning(hasty, tmp_path, tmp_path_factory, monkeypatch, network):
    np.savez(signals := tmp_path_factory.mktemp("enough") / "windows.npz", **windows(160))
    if network == "conv":  # processes are slow to start, and sweeps have tests of their own
        monkeypatch.setattr(cluster, "local_slots", lambda *_: [in_this_process])
    monkeypatch.setattr("chainer_acvae.aligning.aligner.HEAD_STEPS", 20)
    monkeypatch.setattr("chainer_acvae.tuning.plan.maps", lambda *_: ("linear",))
    monkeypatch.setattr("chainer_acvae.tuning.trial.BLURS", (0.2,))
    model = chainer_acvae.tune(tmp_path, max_leak=0.9, steps=60, data=signals, network=network)
    x, s, _ = np.load(signals).values()
    again = chainer_acvae.load(tmp_path, network=network)
    np.testing.assert_array_equal(again.encode(x, s, seed=1), model.encode(x, s, seed=1))
    assert "encoder/l1/W" not in again.weights()
    final = json.loads((tmp_path / "tune.json").read_text())["run"]
    assert chainer_acvae.verify(tmp_path / final, epochs=1, network=network)


@pytest.mark.gpu
@pytest.mark.usefixtures("one_noise")
def test_on_a_gpu(gpu, settings, signals, tmp_path):
    def steady(spec):  # dropout draws other numbers there
        return Net(spec.outputs, dropout=0)

    x, options = np.load(signals)["x"], settings | {"epochs": 1, "network": steady}
    cpu = chainer_acvae.train(tmp_path / "cpu", **options)
    on_gpu = chainer_acvae.train(tmp_path / "gpu", **options | {"device": gpu})
    moved = chainer_acvae.load(tmp_path / "gpu", network=steady)
    np.testing.assert_allclose(moved.encode(x), on_gpu.encode(x), atol=1e-4)
    np.testing.assert_allclose(cpu.encode(x), on_gpu.encode(x), atol=0.02)
    assert chainer_acvae.verify(tmp_path / "gpu", network=steady)
