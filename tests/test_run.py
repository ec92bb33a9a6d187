"""What `acvae train` prints and leaves behind, and the commands that read it."""

import hashlib
import json
import math
import shutil
from types import SimpleNamespace

import h5py
import matplotlib.image
import numpy as np
import pytest
from scipy import special, stats

import chainer_acvae
from chainer_acvae import cli, methods
from chainer_acvae.core.compat import L, chainer
from chainer_acvae.core.streams import stream
from chainer_acvae.figures import grids
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.training.batches import DeviceSplit
from chainer_acvae.training.folder import run_name
from chainer_acvae.training.metrics import Evaluator
from chainer_acvae.training.updater import EpochIterator


@pytest.fixture(scope="module")
def run(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert cli.main(["train", *small, "--lambda=2", "--gamma=3", "--epochs=3", f"--out={out}"]) == 0
    return out


def read_weights(run):
    with h5py.File(run / "model.h5") as file:
        networks, layers = ("adversary", "decoder", "encoder"), ("l1/W", "l1/b", "l2/W", "l2/b")
        return {f"{n}/{p}": file[f"{n}/{p}"][()] for n in networks for p in layers}


def mlp(weights, name, *inputs):
    hidden = np.tanh(
        np.hstack(inputs) @ weights[f"{name}/l1/W"].T.astype(float) + weights[f"{name}/l1/b"]
    )
    return hidden @ weights[f"{name}/l2/W"].T + weights[f"{name}/l2/b"]


def test_defaults_are_the_papers(mnist):
    config = methods.configure()
    assert (config.epochs, config.batch_size, config.k, config.lambda_, config.gamma) == (
        100,
        100,
        1,
        0,
        1,
    )
    assert (mnist.train.x.shape, mnist.test.x.shape) == ((60000, 784), (10000, 784))
    for cond, encoder, decoder in (("full", 794, 30), ("partial", 784, 30), ("basic", 784, 20)):
        sizes = methods.build(config.replace(cond=cond), mnist.schema.layouts).sizes()
        assert sizes == {
            "encoder": [encoder, 500, 40],
            "decoder": [decoder, 500, 784],
            "adversary": [20, 500, 10],
        }


def test_folder(run):
    config = json.loads((run / "config.json").read_text())
    assert (config["format_version"], config["seed"], config["lambda"]) == (6, 0, 2)
    environment = config["environment"]
    assert (environment["chainer"], environment["numpy"]) == ("7.8.1", np.__version__)
    assert (environment["threads"], environment["device"]) == (1, "cpu") and environment["blas"]
    log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    assert [record["epoch"] for record in log] == [1, 2, 3]
    assert log[0]["elbo"] < log[1]["elbo"] < log[2]["elbo"]
    assert json.loads((run / "metrics.json").read_text()).items() >= log[-1].items()
    raw = b"".join(array.tobytes() for array in read_weights(run).values())
    assert log[-1]["weights_sha256"] == hashlib.sha256(raw).hexdigest()
    for picture in ("curves.png", "transfer.png", "samples.png"):
        assert matplotlib.image.imread(run / picture).std() > 0.05


def test_metrics_follow_their_definitions(run, mnist):
    weights, test = read_weights(run), mnist.test[:120]
    labels = test.s[:, 0].astype(int)
    s = np.eye(10)[labels]
    mean, ln_var = np.hsplit(mlp(weights, "encoder", test.x, s), 2)
    z = mean + np.exp(ln_var / 2) * stream(0, "evaluation").standard_normal(mean.shape)
    y = special.expit(mlp(weights, "decoder", z, s))
    kl = 0.5 * (mean**2 + np.exp(ln_var) - ln_var - 1).sum(axis=1).mean()
    likelihood = (test.x * np.log(y) + (1 - test.x) * np.log(1 - y)).sum(axis=1).mean()
    guess = special.log_softmax(mlp(weights, "adversary", z), axis=1)

    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["kl"] == pytest.approx(kl, rel=1e-5)
    assert metrics["elbo"] == pytest.approx(likelihood - kl, rel=1e-5)  # not γ·KL
    assert metrics["adversary_accuracy"] == pytest.approx(np.mean(guess.argmax(axis=1) == labels))
    information = stats.entropy(np.bincount(labels)) + guess[s == 1].mean()
    assert metrics["mutual_information"] == pytest.approx(information, abs=1e-5)


def test_metrics_of_zero_weights_with_k_samples_and_a_short_last_batch(mnist):
    method = methods.build(methods.configure(k=3, hidden=4), mnist.schema.layouts)
    for parameter in method.networks.params():
        parameter.array[...] = 0
    test = mnist.test[:200]
    metrics = Evaluator(Fitted(method, mnist.schema), test)()
    assert metrics["elbo"] == pytest.approx(-784 * math.log(2))
    assert metrics["adversary_cross_entropy"] == pytest.approx(math.log(10))
    assert metrics["adversary_accuracy"] == pytest.approx(np.mean(test.s == 0))


def test_chainers_own_loader_reads_the_model(run):
    model = chainer.Chain()
    with model.init_scope():
        model.decoder = chainer.Chain(l1=L.Linear(13, 16), l2=L.Linear(16, 784))
    chainer.serializers.load_hdf5(run / "model.h5", model)
    np.testing.assert_array_equal(model.decoder.l2.W.array, read_weights(run)["decoder/l2/W"])


def test_piped_output_is_plain_lines(acvae, small, tmp_path):
    printed = acvae("train", *small, "--epochs=2", "--out", tmp_path)
    assert "\r" not in printed and "\x1b" not in printed
    assert "Device: CPU, 1 thread." in printed and "lower bound" in printed
    assert [line.split()[1] for line in printed.splitlines() if line.startswith("epoch")] == [
        "1/2",
        "2/2",
    ]


def test_summary_sets_the_papers_figure_beside_ours(capsys):
    def model(**settings):
        return SimpleNamespace(config=methods.configure(**settings), alignment=None)

    cli.console.print_summary(model(cond="partial"), {"adversary_accuracy": 0.5})
    assert "50.0%   (the paper: 84.1%)" in capsys.readouterr().out
    cli.console.print_summary(model(lambda_=3), {"adversary_accuracy": 0.5})
    assert "the paper" not in capsys.readouterr().out


def test_evaluate_gives_the_last_metrics_again(acvae, run):
    again = json.loads(acvae("evaluate", run, "--json"))
    assert (
        "elbo" in again and again.items() <= json.loads((run / "metrics.json").read_text()).items()
    )


@pytest.mark.parametrize(
    ("command", "name"), [("transfer", "transfer.png"), ("sample", "samples.png")]
)
def test_picture_commands(acvae, run, tmp_path, command, name):
    acvae(command, run, "-o", tmp_path / "same.png")
    acvae(command, run / "model.h5", "--seed=1", "-o", tmp_path / "other.png")
    assert (tmp_path / "same.png").read_bytes() == (run / name).read_bytes()
    assert (tmp_path / "other.png").read_bytes() != (run / name).read_bytes()


def test_a_column_of_the_sample_grid_is_one_code_under_every_digit(run):
    z = stream(0, "prior").standard_normal((10, 3))
    grid = grids.sample_grid(chainer_acvae.load(run))
    expected = special.expit(mlp(read_weights(run), "decoder", np.tile(z[4], (10, 1)), np.eye(10)))
    np.testing.assert_allclose(grid[:, 4].reshape(10, 784), expected, atol=1e-6)


def test_python_api_gives_the_commands_run(run, digits, mnist, tmp_path):
    settings = {"hidden": 16, "latent": 3, "threads": 1, "device": "cpu", "epochs": 3}
    model = chainer_acvae.train(tmp_path, data=digits, lambda_=2, gamma=3, **settings)
    assert (tmp_path / "log.jsonl").read_bytes() == (run / "log.jsonl").read_bytes()
    x, labels = mnist.test.x[:5], mnist.test.s[:5, 0].astype(int)
    expected = mlp(read_weights(run), "encoder", x, np.eye(10)[labels])[:, :3]
    for each in (model, chainer_acvae.load(tmp_path)):
        np.testing.assert_allclose(each.encode(x, labels, mean=True), expected, atol=1e-5)


def test_an_epoch_shows_every_row_once_in_a_new_order(mnist):
    method = methods.build(methods.configure(batch_size=4, hidden=2), mnist.schema.layouts)
    rows = mnist.train[:10]
    batches = EpochIterator(method, rows)
    first, second = (np.vstack([next(batches).x for _ in range(3)]) for _ in range(2))
    assert batches.epoch == 2 and not np.array_equal(first, second)
    for epoch in (first, second):
        np.testing.assert_array_equal(np.unique(epoch, axis=0), np.unique(rows.x, axis=0))


@pytest.mark.parametrize("block", [1, 50, 10**6])
def test_noise_is_one_host_stream_however_it_is_sent(mnist, monkeypatch, device, block):
    monkeypatch.setattr("chainer_acvae.training.batches.NOISE_BLOCK", block)
    config = methods.configure(k=2, latent=3, hidden=2, device=device)
    rows = DeviceSplit(methods.build(config, mnist.schema.layouts), mnist.train[:22])
    noise = [batch.noise.ravel().tolist() for batch in rows.batches(4, np.random.default_rng(5))]
    expected = np.random.default_rng(5).standard_normal(22 * 2 * 3).astype("float32")
    np.testing.assert_array_equal(np.concatenate(noise), expected)


def test_run_names_tell_runs_apart():
    assert run_name(methods.configure(lambda_=20)) == "mnist-censored-full-lambda20-seed0"
    changes = [{}, {"k": 2}, {"dtype": "float64"}, {"validation": True}, {"gamma": 1.0000001}]
    assert len({run_name(methods.configure(**change)) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    "method",
    ["vfae", *(pytest.param(m, marks=pytest.mark.slow) for m in ("invariant", "vib", "xie"))],
)
def test_every_method_resumes_exactly_and_verifies(acvae, tmp_path, method):
    flags = "train", "--data=german", f"--method={method}", "--threads=1", "--device=cpu"
    acvae(*flags, "--epochs=2", "--out", tmp_path / "whole")
    acvae(*flags, "--epochs=1", "--out", tmp_path / "parts")
    acvae("train", "--resume", "--epochs=2", "--out", tmp_path / "parts")
    for name in ("log.jsonl", "model.h5"):
        assert (tmp_path / "parts" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert "identical" in acvae("verify", tmp_path / "parts", "--engine=stock")


def test_changed_data_are_noticed(acvae, refused, small, digits, tmp_path):
    data = shutil.copytree(digits, tmp_path / "data")
    acvae("train", *small, f"--data={data}", "--epochs=1", "--out", tmp_path)
    images = data / "t10k-images-idx3-ubyte"
    images.write_bytes(images.read_bytes()[:-1] + b"\xff")
    assert "has changed" in refused("evaluate", tmp_path)
    assert "have changed" in refused("train", "--resume", "--out", tmp_path)
