"""A model is refused by code that would compute something else with its weights."""

import json
import pickle

import numpy as np
import pytest

import chainer_acvae
from chainer_acvae import AcvaeError, methods
from chainer_acvae.core import F, L, chainer
from chainer_acvae.data import Column, Schema
from chainer_acvae.inference import export
from chainer_acvae.inference.export import onnx_tracing
from chainer_acvae.nn import MLP
from chainer_acvae.nn.fingerprint import fixed_inputs, mismatch


def with_relu(network, *inputs):
    return network.l2(F.relu(network.l1(F.concat(inputs))))


def test_a_run_of_an_edited_copy(acvae, refused, small, run_onnx, tmp_path, monkeypatch):
    with monkeypatch.context() as copy:
        copy.setattr(MLP, "forward", with_relu)
        with pytest.warns(UserWarning, match="stock engine"):
            acvae("train", *small, "--epochs=1", "--out", run := tmp_path / "run")
        assert json.loads((run / "config.json").read_text())["engine"] == "stock"
        model, x = chainer_acvae.load(run), np.random.default_rng(0).random((5, 784))
        pickled, s = pickle.dumps(model), np.eye(10)[[4] * 5]
        acvae("export", run, "-o", tmp_path / "m.onnx")
        z = run_onnx(tmp_path / "m.onnx", x=x, s=s, to=s, noise=np.zeros((5, 3)))["z"]
        np.testing.assert_allclose(z, model.encode(x, 4, mean=True), atol=1e-5)
        assert "tanh perceptron" in refused("export", run, "-o", tmp_path / "m.safetensors")
        assert not (tmp_path / "m.safetensors").exists()
    for command in ["evaluate", run], ["train", "--resume", "--epochs=2", "--out", run]:
        assert "has other networks than these: for a fixed input" in refused(*command)
    with pytest.raises(AcvaeError, match="this pickle has other networks"):
        pickle.loads(pickled)


def test_the_fixed_input_never_changes():
    x, s = fixed_inputs([2, 1], "float64")
    remainders = [[7919, 1655, 1222], [6620, 7842, 4888], [7765, 6466, 991]]  # of 7919 n² by 10007
    expected = (np.array(remainders) / 5003 - 1) * [[0.3], [1], [3]]
    np.testing.assert_array_equal(np.hstack([x, s]), expected)


def test_rounding_is_no_mismatch():
    assert not mismatch([[100.00001, 1e-5]], [[100, 0]])
    assert mismatch([[100, 1]], [[100, 0]]) == "1 in place of 0"
    assert mismatch([[np.nan]], [[1]])


def model_with(*layers, shape=(2, 9), dtype="float32"):
    """An untrained model whose encoder is these layers, and then a linear one."""

    def networks(spec):
        return chainer.Sequential(*layers, L.Linear(4)) if spec.name == "encoder" else None

    features = tuple(Column(f"x{n}", "gaussian") for n in range(np.prod(shape)))
    schema = Schema(Column("s", "gaussian"), features=features, signal_shape=shape)
    config = methods.configure(network=networks, cond="basic", latent=2, hidden=2, device="cpu")
    return chainer_acvae.Model(methods.build(config.replace(dtype=dtype), schema.layouts), schema)


LAYERS = {
    "activations": [F.leaky_relu, F.elu, F.tanh, F.sigmoid, F.exp, F.identity],
    "arithmetic": [lambda h: (-h * h + 2 * h - F.exp(h)) / F.exp(h) + 1],
    "reductions": [lambda h: F.concat([F.sum(h, 2), F.max(h, -1), F.mean(h, 1)])],
    "shapes": [lambda h: F.broadcast_to(F.expand_dims(h, 1), (len(h), 3, *h.shape[1:]))],
    "pooling": [lambda h: F.max_pooling_1d(h, 2), lambda h: F.average_pooling_1d(h, 3, 1, 1)],
    "convolutions": [
        L.Convolution1D(2, 4, 2, dilate=2, groups=2),
        L.Deconvolution1D(4, 3, 3, 2, 1, outsize=(14,)),
    ],
    "2-D": [
        L.Convolution2D(2, 3, (3, 2), (1, 2), (1, 0)),
        L.Deconvolution2D(3, 2, 3, (2, 1)),
        lambda h: F.average_pooling_2d(F.max_pooling_2d(h, 2), (2, 1)),
    ],
}


@pytest.mark.parametrize("name", LAYERS)
def test_onnx_runtime_computes_what_chainer_does(run_onnx, tmp_path, name):
    model = model_with(*LAYERS[name], shape=(2, 5, 9) if name == "2-D" else (2, 9))
    export.write(model, tmp_path / "m.onnx", "encoder")
    x = np.random.default_rng(0).normal(size=(7, len(model.schema.features))).astype("float32")
    z = run_onnx(tmp_path / "m.onnx", x=x, noise=np.zeros((7, 2)))["z"]
    np.testing.assert_allclose(z, model.codes(x, None, mean=True), rtol=1e-4, atol=1e-5)


IN_FLOAT64 = {
    "activations": lambda: [lambda h: F.elu(F.leaky_relu(h, 0.3), 0.7)],
    "pooling": lambda: [
        lambda h: F.average_pooling_1d(F.max_pooling_1d(h, 2), 3, 1, 1),
        lambda h: F.average_pooling_1d(h, 3, 2, 1, pad_value=None),
    ],
    "convolutions": lambda: [
        L.Convolution1D(2, 4, 2, dilate=2, groups=2, nobias=True),
        L.Deconvolution1D(4, 6, 3, 2, 1, outsize=(14,), groups=2),
    ],
    "2-D": lambda: [
        L.Convolution2D(2, 3, (3, 2), (1, 2), (1, 0), initial_bias=np.arange(3)),
        L.Deconvolution2D(3, 2, 3, (2, 1), initial_bias=np.arange(2)),
        lambda h: F.average_pooling_2d(h, (2, 1)),
    ],
}


@pytest.mark.parametrize("name", IN_FLOAT64)
def test_onnx_runtime_keeps_the_digits_of_float64(run_onnx, tmp_path, name):
    with chainer.using_config("dtype", np.dtype("float64")):
        shape = (2, 5, 9) if name == "2-D" else (2, 9)
        model = model_with(*IN_FLOAT64[name](), shape=shape, dtype="float64")
    export.write(model, tmp_path / "m.onnx", "encoder")
    x = np.random.default_rng(0).normal(size=(7, len(model.schema.features)))
    z = run_onnx(tmp_path / "m.onnx", x=x, noise=np.zeros((7, 2)))["z"]
    np.testing.assert_allclose(z, model.codes(x, None, mean=True), rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (F.erf, "uses Chainer's Erf"),
        (lambda h: h * float(abs(h.array).max()), "its ONNX graph gives"),
        (lambda h: h * h.array, "its ONNX graph does not run"),
    ],
)
def test_what_onnx_would_not_compute_is_not_written(tmp_path, layer, cause):
    with pytest.raises(AcvaeError, match=cause):
        export.write(model_with(layer), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_wrong_translation_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setitem(onnx_tracing.SAME, "ReLU", "Tanh")
    with pytest.raises(AcvaeError, match="its ONNX graph gives"):
        export.write(model_with(F.relu), tmp_path / "m.onnx")
