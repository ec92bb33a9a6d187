"""Weights that Chainer saved go in, and come out again."""

import hashlib
import json
import pickle
import shlex
import shutil

import numpy as np
import pytest

import chainer_acvae
from chainer_acvae import AcvaeError
from chainer_acvae.core import F, L, chainer
from parity import paper

serializers = chainer.serializers


class Perceptron(chainer.Chain):
    def __init__(self, inputs, outputs, hidden=5):
        super().__init__()
        with self.init_scope():
            self.l1, self.l2 = L.Linear(inputs, hidden), L.Linear(hidden, outputs)

    def forward(self, *inputs):
        return self.l2(F.tanh(self.l1(F.concat(inputs))))


def chain(**links):
    whole = chainer.Chain()
    for name, link in links.items():
        whole.add_link(name, link)
    return whole


def plain_vae():
    return chain(encoder=Perceptron(19, 4), decoder=Perceptron(5, 16))


def trained(vae, rows):
    """The Trainer, after an epoch of Chainer's own."""

    def loss(x, s):
        x, s = x.reshape(len(x), -1), np.eye(3, dtype="float32")[s]
        return F.bernoulli_nll(x, vae.decoder(vae.encoder(x, s)[:, :2], s))

    batches = chainer.iterators.SerialIterator(chainer.datasets.TupleDataset(*rows), 20)
    optimizer = chainer.optimizers.Adam().setup(vae)
    updater = chainer.training.StandardUpdater(batches, optimizer, loss_func=loss)
    trainer = chainer.training.Trainer(updater, (1, "epoch"), out=".")
    trainer.run()
    return trainer


SAVERS = {
    "vae.model": lambda file, vae, trainer: serializers.save_npz(file, vae),
    "vae.h5": lambda file, vae, trainer: serializers.save_hdf5(file, vae),
    "snapshot_iter_3": lambda file, vae, trainer: serializers.save_npz(file, trainer),
}


@pytest.fixture
def saved(tmp_path):
    serializers.save_npz(str(file := tmp_path / "vae.npz"), plain_vae())
    return file


def as_it_is(out, file, settings, **changes):
    return chainer_acvae.train(out, **settings | {"weights": file, "epochs": 0} | changes)


@pytest.mark.parametrize("name", SAVERS)
def test_a_plain_model_goes_in_and_out(name, rows, settings, acvae, refused, tmp_path):
    vae, file, run = plain_vae(), tmp_path / name, tmp_path / "run"
    SAVERS[name](str(file), vae, trained(vae, rows))
    for command in ["evaluate"], ["verify"], ["encode", settings["data"], "-o", "z.csv"]:
        error = refused(command[0], file, *command[1:])
        assert "Chainer" in error and f"--weights {shlex.quote(str(file))}" in error

    as_it_is(run, file, settings)
    model, (x, s) = chainer_acvae.load(run), rows
    inputs = x.reshape(60, 16), np.eye(3, dtype="float32")[s]
    mean = vae.encoder(*inputs).array[:, :2]
    np.testing.assert_array_equal(model.encode(x, s, mean=True), mean)
    pixels = F.sigmoid(vae.decoder(mean, inputs[1])).array
    np.testing.assert_allclose(model.decode(mean, s), pixels, rtol=1e-6)

    acvae("export", run, "-o", tmp_path / "back.npz")
    serializers.load_npz(tmp_path / "back.npz", again := plain_vae())
    np.testing.assert_array_equal(again.encoder(*inputs).array, vae.encoder(*inputs).array)
    np.testing.assert_array_equal(again.decoder.l2.W.array, vae.decoder.l2.W.array)


def test_the_papers_links_read_the_export(acvae, tmp_path):
    acvae("export", "pretrained", "-o", file := tmp_path / "m.npz")
    vae, adversary = paper.VAE("full", 1), paper.MLP(20, 10, paper.stream(1, "adversary"))
    serializers.load_npz(file, vae)
    serializers.load_npz(file, adversary, path="adversary/")
    log = chainer_acvae.inference.model.PRETRAINED / "log.jsonl"
    recorded = json.loads(log.read_text().splitlines()[-1])["weights_sha256"]
    assert paper.weights_sha256(adversary, vae.decoder, vae.encoder) == recorded


class TwoHeads(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.hidden, self.norm = L.Linear(16, 6), L.BatchNormalization(6)
            self.mu, self.ln_var = L.Linear(6, 2), L.Linear(6, 2)

    def forward(self, x):
        h = F.relu(self.norm(self.hidden(x)))
        return F.concat([self.mu(h), self.ln_var(h)])


def two_heads(spec):
    return TwoHeads() if spec.name == "encoder" else None


def test_links_of_other_names(rows, settings, tmp_path):
    vae = chain(enc=TwoHeads(), dec=Perceptron(2, 16), prior=L.Bias(shape=(2,)))
    vae.enc(rows[0])  # which moves the running means
    serializers.save_npz(str(file := tmp_path / "vae.npz"), vae)
    with pytest.warns(UserWarning, match=r"prior/b \(2,\)"):
        model = as_it_is(tmp_path / "run", file, settings, cond="basic", network=two_heads)
    chainer_acvae.inference.export.write(model, tmp_path / "back.npz")
    serializers.load_npz(tmp_path / "back.npz", again := TwoHeads(), path="encoder/")
    with chainer.using_config("train", False):
        expected = vae.enc(rows[0]).array
        np.testing.assert_array_equal(again(rows[0]).array, expected)
    np.testing.assert_array_equal(model.encode(rows[0], mean=True), expected[:, :2])


def with_a_third_layer():
    vae = plain_vae()
    vae.encoder.add_link("l3", L.Linear(4, 4))
    return vae


def with_a_nan():
    vae = plain_vae()
    vae.decoder.l1.b.array[0] = np.nan
    return vae


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (
            lambda: chain(encoder=Perceptron(19, 4), decoder=Perceptron(2, 16)),
            r"file: decoder/l1/W \(5, 2\).*networks: .*decoder/l1/W \(5, 5\)",
        ),
        (lambda: L.Linear(3, 2), r"W \(2, 3\).*encoder/l1/W \(5, 19\)"),
        (with_a_third_layer, r"encoder/l3/W \(4, 4\)"),
        (with_a_nan, "decoder/l1/b"),
        (lambda: chain(a=Perceptron(19, 4), b=Perceptron(19, 4)), "which link is the encoder"),
    ],
)
def test_what_does_not_fit_is_named(make, named, settings, tmp_path):
    serializers.save_npz(str(file := tmp_path / "vae.npz"), make())
    with pytest.raises(AcvaeError, match=named):
        as_it_is(tmp_path / "run", file, settings, epochs=1)
    assert not (tmp_path / "run").exists()


def test_an_encoder_alone_trains_on_but_is_no_model(settings, tmp_path):
    serializers.save_npz(str(file := tmp_path / "encoder.npz"), encoder := Perceptron(19, 4))
    with pytest.raises(AcvaeError, match="decoder/l1/W"):
        as_it_is(tmp_path / "run", file, settings)
    model = as_it_is(tmp_path / "run", file, settings, epochs=1, learning_rate=1e-9)
    np.testing.assert_allclose(model.weights()["encoder/l1/W"], encoder.l1.W.array, atol=1e-7)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


def test_nothing_is_unpickled(saved, settings, tmp_path):
    np.savez(tmp_path / "with.npz", **np.load(saved), trap=np.array([Trap()]))
    as_it_is(tmp_path / "run", tmp_path / "with.npz", settings)
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(Trap()))
    (tmp_path / "cut.npz").write_bytes(saved.read_bytes()[:500])
    for name in "model.pkl", "cut.npz", "absent.npz":
        with pytest.raises(AcvaeError, match=name):
            as_it_is(tmp_path / "other", tmp_path / name, settings)


@pytest.mark.slow
def test_an_untrained_adversary_has_no_score(saved, settings, acvae, tmp_path):
    flags = "--epochs=0", "--hidden=5", "--latent=2", f"--data={settings['data']}"
    acvae("train", *flags, "--weights", saved, "--out", tmp_path / "without")
    assert "adversary" not in acvae("evaluate", tmp_path / "without", "--json")
    (whole := plain_vae()).add_link("adversary", Perceptron(2, 3))
    serializers.save_npz(str(saved), whole)
    acvae("train", *flags, "--weights", saved, "--out", tmp_path / "with")
    assert "adversary_accuracy" in acvae("evaluate", tmp_path / "with", "--json")


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 1])
def test_resuming_and_verifying(first, saved, settings, tmp_path):
    run, moved = tmp_path / "run", tmp_path / "moved.npz"
    unbroken = as_it_is(tmp_path / "unbroken", saved, settings, epochs=2).weights()
    as_it_is(run, saved, settings, epochs=first)
    recorded = json.loads((run / "config.json").read_text())["start_sha256"]
    assert recorded == hashlib.sha256(saved.read_bytes()).hexdigest()
    assert str(tmp_path).encode() not in (run / "model.h5").read_bytes()

    shutil.move(saved, moved)
    serializers.save_npz(str(saved), plain_vae())
    with pytest.raises(AcvaeError, match="vae.npz"):
        chainer_acvae.verify(run) if first else chainer_acvae.train(run, resume=True, epochs=2)
    if first:  # a snapshot needs no file
        np.testing.assert_equal(chainer_acvae.train(run, resume=True, epochs=2).weights(), unbroken)
    resumed = chainer_acvae.train(run, resume=True, epochs=2, weights=moved)
    np.testing.assert_equal(resumed.weights(), unbroken)
    assert chainer_acvae.verify(run)
    with pytest.raises(AcvaeError, match="vae.npz"):
        chainer_acvae.train(run, resume=True, epochs=3, weights=saved)


@pytest.mark.slow
def test_a_sweep_and_its_table(saved, settings, acvae, refused, tmp_path):
    grid, out = tmp_path / "grid.toml", tmp_path / "out"
    lines = "weights = 'vae.npz'", f"data = '{settings['data']}'", "hidden = 5", "latent = 2"
    grid.write_text("\n".join([*lines, "epochs = 2", "lambda = 1"]))
    acvae("sweep", grid, "--out", out, "--workers=1")
    acvae("report", out, "--out", out)
    (last,) = out.glob("*/metrics.json")
    acvae("verify", out / "runs.csv", "--row", json.loads(last.read_text())["weights_sha256"])
    serializers.save_npz(str(saved), plain_vae())
    assert "vae.npz" in refused("sweep", grid, "--out", out)


def test_training_prints_its_hash(settings, acvae, tmp_path):
    flags = "--epochs=1", "--hidden=5", "--lambda=1", f"--data={settings['data']}"
    printed = acvae("train", *flags, "--out", tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["weights_sha256"] in printed


def test_a_model_shows_what_the_manual_names():
    for each in chainer_acvae.Model, chainer_acvae.load("pretrained"):
        shown = {name for name in dir(each) if not name.startswith("__")}
        assert shown - {"config"} == {"encode", "decode", "transfer", "predict", "save"}


def test_weights_that_give_no_finite_outputs_are_refused(settings, tmp_path):
    vae = chain(enc=TwoHeads(), dec=Perceptron(2, 16))
    vae.enc.norm.avg_var[0] = -1
    serializers.save_npz(str(file := tmp_path / "vae.npz"), vae)
    with pytest.raises(AcvaeError, match="vae.npz.*finite"):
        as_it_is(tmp_path / "run", file, settings, cond="basic", network=two_heads)
    assert not (tmp_path / "run").exists()


class Old(TwoHeads):
    def __call__(self, x):
        return TwoHeads.forward(self, x)


class PassedOver(Old):
    def forward(self, x):
        return 2 * super().forward(x)


def test_a_wrapper_of_two_heads_that_is_passed_over_is_told_so(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(Old, "__call__", lambda self, x: (x, x))
    with pytest.raises(AcvaeError, match="tuple.*__call__"):
        chainer_acvae.train(tmp_path, **settings, cond="basic", network=lambda spec: PassedOver())


def test_a_forward_that_is_never_called_stops_only_a_new_run(settings, tmp_path, monkeypatch):
    def networks(spec):
        return PassedOver() if spec.name == "encoder" else None

    given = settings | {"cond": "basic", "network": networks, "epochs": 1}
    with pytest.raises(AcvaeError, match="PassedOver.forward.*__call__"):
        chainer_acvae.train(tmp_path, **given)
    with monkeypatch.context() as patch:  # a __call__ that does pass on
        patch.setattr(Old, "__call__", lambda self, x: self.forward(x) / 2)
        stored = chainer_acvae.train(tmp_path, **given).weights()
    np.testing.assert_equal(chainer_acvae.train(tmp_path, resume=True, **given).weights(), stored)
