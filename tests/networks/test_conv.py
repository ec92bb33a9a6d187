"""--network conv, on signals and on images."""

import csv
import json
import pickle
import re

import numpy as np
import pytest
from scipy.special import expit

import chainer_acvae
from chainer_acvae import AcvaeError, data, methods
from chainer_acvae.figures.grids import transfer_grid
from chainer_acvae.training.loop import Training

FLAGS = "--network=conv", "--hidden=8", "--latent=3", "--epochs=1", "--threads=1", "--device=cpu"


def loaded(tmp_path, x, **settings):
    np.savez(file := tmp_path / "x.npz", x=x, s=np.arange(len(x)) % 2)
    return data.load(methods.configure(data=file, test_data=file, network="conv", **settings))


@pytest.mark.parametrize(
    ("shape", "over"),
    [((2, 9), (0, 2)), ((9,), (0, 1)), ((5, 6, 7), (0, 2, 3)), ((6, 7, 3), (0, 1, 2))],
)
def test_signals_are_scaled_by_channel(tmp_path, shape, over):
    rng = np.random.default_rng(0)
    x = rng.normal(rng.uniform(-50, 50, shape), rng.uniform(1, 9, shape), (30, *shape))
    x.reshape(30, -1)[:, :2] = np.c_[np.full(30, 7), np.arange(30) % 2]  # constant; two-valued
    expected = (x - x.mean(over, keepdims=True)) / x.std(over, keepdims=True)
    np.testing.assert_allclose(loaded(tmp_path, x).train.x, expected.reshape(30, -1), atol=1e-6)


def test_a_gap_in_a_signal_is_filled_with_the_mean_of_its_step(tmp_path):
    x = np.random.default_rng(0).normal(np.arange(9), 1, (30, 1, 9))
    x[4, 0, 8] = np.nan
    assert len(loaded(tmp_path, x).train) == 29
    rows = loaded(tmp_path, x, missing="fill").train.x
    assert rows[4, 8] == pytest.approx(np.delete(rows[:, 8], 4).mean(), abs=1e-6)


def test_time_before_channels_is_warned_of(tmp_path):
    notes = loaded(tmp_path, np.random.default_rng(0).normal(size=(30, 9, 2))).notes
    assert "x.transpose(0, 2, 1)" in notes[-1]


@pytest.fixture(scope="module")
def run(signals, tiny, tmp_path_factory):
    folder, settings = tmp_path_factory.mktemp("conv"), {"epochs": 12, "learning_rate": 0.01}
    chainer_acvae.train(folder, data=signals, network="conv", method="vib", **tiny | settings)
    return folder


def test_it_learns_a_frequency_and_answers_in_the_users_units(run, signals, acvae, tmp_path):
    config, (x, s, y) = json.loads((run / "config.json").read_text()), np.load(signals).values()
    assert [config[key] for key in ("network", "engine", "format_version")] == ["conv", "stock", 6]
    model = pickle.loads(pickle.dumps(chainer_acvae.load(run)))
    assert (model.predict(x, mean=True) == y).mean() > 0.95
    acvae("transfer", run, signals, "--to=1", "--mean", "-o", tmp_path / "moved.npz")
    moved = np.load(tmp_path / "moved.npz")["x"]
    assert moved.shape == x.shape and abs(moved[:, 1].mean() - x[s == 1, 1].mean()) < 25
    np.testing.assert_allclose(model.decode(model.encode(x, mean=True), 1), moved, rtol=1e-5)
    with pytest.raises(AcvaeError, match=r"shape \(N, 2, 21\), not \(120, 21, 2\)"):
        model.encode(x.transpose(0, 2, 1))


def test_onnx_runtime_follows_the_printed_recipe(run, signals, acvae, run_onnx, tmp_path):
    printed = acvae("export", run, "-o", tmp_path / "m.onnx").splitlines()
    x, s, _ = np.load(signals).values()
    recipes = [re.sub(r"channel (\d)", r"x[:, \1]", line) for line in printed if "(channel" in line]
    rows = np.stack([eval(line, {"x": x}) for line in recipes], 1).reshape(len(x), -1)
    found = run_onnx(tmp_path / "m.onnx", x=rows, noise=np.zeros((len(x), 3)), to=np.eye(2)[s])
    model = chainer_acvae.load(run)
    np.testing.assert_allclose(found["z"], model.encode(x, mean=True), atol=1e-4)
    decoded = model.reconstructions(found["z"], s[:, None].astype("float32"))
    np.testing.assert_allclose(found["decoded"][:, :42], decoded, atol=1e-4)


@pytest.mark.slow
def test_the_other_commands_take_it(run, signals, acvae, hasty, tmp_path):
    assert "identical" in acvae("verify", run, "--epochs=2")
    last = json.loads((run / "metrics.json").read_text())
    assert json.loads(acvae("evaluate", run, "--json")).items() <= last.items()
    acvae("align", run, "--map=linear", "-o", tmp_path / "aligned")
    acvae("audit", tmp_path / "aligned", "--quick")
    acvae("export", tmp_path / "aligned", "-o", tmp_path / "m.safetensors")
    acvae("report", run, "--out", tmp_path / "report")
    (row,) = csv.DictReader((tmp_path / "report" / "runs.csv").read_text().splitlines())
    assert row["network"] == "conv"


@pytest.mark.parametrize("first", [False, True], ids=["channels last", "channels first"])
def test_colour_images_stay_images(acvae, run_onnx, tmp_path, first):
    x = np.random.default_rng(0).integers(30, size=(40, 9, 10, 3)).astype("uint8")
    x[..., 0] += 220  # they are red
    given, axis = (x.transpose(0, 3, 1, 2), 1) if first else (x, 3)
    np.savez(file := tmp_path / "rgb.npz", x=given, s=np.arange(40) % 2)
    options = "--epochs=15", "--learning-rate=0.01", "--out", (run := tmp_path / "run")
    said = acvae("train", "--data", file, *FLAGS, *options)
    assert "9 x 10 Bernoulli pixels in 3 channels" in said
    acvae("transfer", run, file, "--to=0", "-o", tmp_path / "moved.npz")
    moved = np.load(tmp_path / "moved.npz")["x"]
    assert (moved.shape, moved.dtype) == (given.shape, "uint8")
    assert (moved.argmax(axis) == 0).mean() > 0.95

    model = chainer_acvae.load(run)
    grid = transfer_grid(model, data.load(model.config).test)
    assert any(np.allclose(grid[0, 0], image / 255) for image in x)
    acvae("export", run, "-o", tmp_path / "m.onnx")
    s, zeros = np.eye(2)[[1] * 40], np.zeros((40, 3))
    found = run_onnx(tmp_path / "m.onnx", x=given.reshape(40, -1) / 255, s=s, to=s, noise=zeros)
    np.testing.assert_allclose(found["z"], model.encode(given, 1, mean=True), atol=1e-4)
    np.testing.assert_allclose(expit(found["decoded"]), model.decode(found["z"], 1), atol=1e-4)


@pytest.mark.parametrize(
    ("highest", "dtype", "network", "advice"),
    [
        (200, "int64", "mlp", "--kind 'x*=pixel'."),
        (200, "float32", "conv", "--kind 'x*=pixel'."),
        (999, "int64", "mlp", "is flattened; --network conv keeps its shape."),
        (999, "int64", "conv", "scaled by channel."),
    ],
)
def test_arrays_that_are_not_read_as_images_say_so(tmp_path, highest, dtype, network, advice):
    x = np.random.default_rng(0).integers(highest, size=(30, 4, 5, 3)).astype(dtype)
    np.savez(file := tmp_path / "x.npz", x=x, s=np.arange(30) % 2)
    assert data.load(methods.configure(data=file, network=network)).notes[-1].endswith(advice)


def test_narrow_grey_images_have_one_channel(tmp_path):
    dataset = loaded(tmp_path, np.random.default_rng(0).random((30, 5, 3)))
    assert "Images of 5 x 3 Bernoulli pixels." in dataset.notes[-1]


@pytest.mark.parametrize(("shape", "spread"), [((2, 9), 300), ((5, 6, 3), 1)])
def test_a_shift_adds_the_decoded_change(tiny, shape, spread):
    x, s = spread * np.random.default_rng(0).random((40, *shape)), np.arange(40) % 2
    encoder = chainer_acvae.InvariantEncoder(network="conv", mean=True, random_state=0, **tiny)
    z, model = encoder.fit_transform(x, sensitive_features=s), encoder.model_
    assert "encoder/link/conv/0/W" in model.weights()
    moved = model.transfer(x, s, to=1, mean=True, shift=True)
    np.testing.assert_array_equal(moved[s == 1], x[s == 1])
    expected = x + (model.decode(z, 1) - model.decode(z, s)).reshape(x.shape)
    expected = expected.clip(0, 1) if spread == 1 else expected
    np.testing.assert_allclose(moved, expected, atol=1e-5 * spread)
    assert abs(moved - x).max() > 1e-3 * spread


def test_python_is_told_of_arguments_and_not_of_flags(tiny):
    x, s = np.random.default_rng(0).normal(size=(30, 9, 2)), np.arange(30) % 2
    with pytest.warns(UserWarning, match="more channels than steps"):
        chainer_acvae.InvariantEncoder(network="conv", **tiny).fit(x, sensitive_features=s)
    for settings, words in [
        ({"network": "conv", "kinds": {"x0": "categorical"}}, "so kinds cannot"),
        ({"cond": "full", "lambda_": 1}, "method='invariant' takes cond partial"),
    ]:
        with pytest.raises(AcvaeError, match=words):
            chainer_acvae.InvariantEncoder(**settings).fit(x, sensitive_features=s)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--data=german"], "these data are a table"),
        (["--engine=portable"], "--network mlp alone"),
        (["--network=cnn"], "must be mlp, conv or FILE.py:FUNCTION"),
        (["--kind=x3=categorical"], "signals are Gaussian"),
    ],
)
def test_bad_requests_get_one_line(refused, signals, tmp_path, options, cause):
    assert cause in refused("train", "--data", signals, *FLAGS, *options, f"--out={tmp_path}/run")
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2, 9), (5, 8, 3)])
def test_a_gpu_trains_as_the_cpu_does(gpu, tiny, tmp_path, shape):
    dataset = loaded(tmp_path, np.random.default_rng(0).normal(size=(12, *shape)))
    histories = []
    for device in "cpu", gpu:
        config = methods.configure(network="conv", lambda_=1, **tiny | {"device": device})
        (training := Training(config, dataset)).run()
        histories.append(training.history[-1] | {"weights_sha256": 0})
    assert histories[1] == pytest.approx(histories[0], rel=1e-3, abs=1e-4)
    training.model.save(tmp_path / "model.h5")
    codes = chainer_acvae.load(tmp_path).codes(*(rows := (dataset.test.x, dataset.test.s)))
    np.testing.assert_allclose(codes, training.model.codes(*rows), atol=1e-4)
