"""Whatever a fork changes, it trains on stock Chainer and says so, or is refused."""

import json
import os
import shutil
import subprocess
import sys
import warnings
from unittest import mock

import numpy as np
import pytest

import chainer_acvae
from chainer_acvae import AcvaeError, methods
from chainer_acvae.core.compat import F, L, chainer
from chainer_acvae.engines import tied
from chainer_acvae.engines.stock import StockEngine
from chainer_acvae.methods import Method, censored
from chainer_acvae.methods.censored import Censored
from chainer_acvae.nn import MLP, kinds, losses
from chainer_acvae.sweeps.grid import read_grid
from chainer_acvae.training.batches import DeviceSplit
from chainer_acvae.training.loop import Training
from tests import tie
from tests.small_runs import assert_same_bits, made_up, trained

ROWS = made_up("float32")
TINY = {"lambda_": 2, "hidden": 5, "latent": 4, "batch_size": 12, "epochs": 2, "device": "cpu"}
HOOKS = chainer.optimizer_hooks


def weights_of(training):
    return training.history[-1]["weights_sha256"]


@pytest.fixture(scope="module")
def unchanged():
    return weights_of(trained(ROWS, **TINY))


def assert_runs_on_stock(named, train):
    """`train` takes an engine's name, or nothing for the default."""
    with pytest.warns(UserWarning, match=f"stock engine.*{named}") as said:
        default = train()
    assert len(said) == 1 and default.config.engine == "stock"
    assert_same_bits(default, train(engine="stock"))
    with pytest.raises(AcvaeError, match=f"--engine portable.*{named}.*--engine stock"):
        train(engine="portable")
    return default


def test_the_digests_are_those_of_these_files():
    assert json.loads(tied.RECORD.read_text()) == tie.present_digests(), "run python -m tests.tie"
    assert all(methods.is_tied(methods.configure(method=name)) for name in methods.METHODS)
    assert not methods.is_tied(methods.configure(network="conv"))


def free_bits(posterior):
    mean, ln_var = F.split_axis(posterior, 2, axis=1)
    by_dimension = F.mean(F.gaussian_kl_divergence(mean, ln_var, reduce="no"), axis=0)
    return F.sum(F.clip(by_dimension, 0.1, 1e30))


def annealed(self, batch, posterior, z):
    beta = min(1, self.optimizers["main"].t / 1000)
    return beta * losses.prior_kl(posterior) + self.reconstruction_nll(batch, z)


def with_capacity(self, batch, posterior, z):
    return 30 * abs(losses.prior_kl(posterior) - 5) + self.reconstruction_nll(batch, z)


def with_a_clipped_critic(self, batch):
    posterior, z = self.encode(batch.x, batch.s, batch.noise)
    self.minimize("main", self.loss(batch, posterior, z))
    for parameter in self.nets["adversary"].params():
        parameter.array.clip(-0.1, 0.1, out=parameter.array)
    self.minimize("adversary", self.adversary_nll(batch, z.array))


def with_the_critic_first(self, batch):
    posterior, z = self.encode(batch.x, batch.s, batch.noise)
    for _ in range(3):
        self.minimize("adversary", self.adversary_nll(batch, z.array))
    self.minimize("main", self.loss(batch, posterior, z))


def with_relu(network, *inputs):
    return network.l2(F.relu(network.l1(F.concat(inputs))))


def with_clamped_variance(posterior, noise, sample=losses.sample.__wrapped__):
    return sample(F.clip(posterior, -0.2, 0.2), noise=noise)


def with_smoothed_labels(self, one_hot, logits):
    return -F.sum(F.log_softmax(logits) * (0.9 * one_hot + 0.1 / one_hot.shape[1]))


def with_clipped_gradients(self, optimizer, loss):
    optimizer.target.cleargrads()
    loss.backward()
    HOOKS.GradientClipping(0.01)(optimizer)
    optimizer.update()


def binarised(self, steps, first_batch=DeviceSplit.first_batch):
    batch = first_batch(self, steps)
    return batch._replace(x=batch.x.round())


def with_a_decaying_rate(trainer, run=chainer.training.Trainer.run, **options):
    trainer.extend(chainer.training.extensions.ExponentialShift("alpha", 0.5))
    run(trainer, **options)


class Laplace(kinds.Gaussian):
    def nll(self, x, outputs):
        return F.sum(abs(F.split_axis(outputs, 2, axis=1)[0] - x))


class TwiceTheKl(Censored):
    def loss(self, batch, posterior, z):
        return super().loss(batch, posterior, z) + losses.prior_kl(posterior)


EDITS = {
    "free bits": (censored, "prior_kl", free_bits),
    "KL annealing": (Censored, "loss", annealed),
    "a target capacity": (Censored, "loss", with_capacity),
    "a clipped critic": (Censored, "update", with_a_clipped_critic),
    "more turns for the critic": (Method, "update", with_the_critic_first),
    "ReLU": (MLP, "forward", with_relu),
    "another activation in Chainer": (F, "tanh", F.softplus),
    "a clamped variance": (losses.sample, "__wrapped__", with_clamped_variance),
    "a floor for the variance": (kinds.GAUSSIAN, "MIN_VARIANCE", 0.5),
    "label smoothing": (kinds.Categorical, "nll", with_smoothed_labels),
    "gradient clipping": (StockEngine, "minimize", with_clipped_gradients),
    "another optimiser": (chainer.optimizers, "Adam", chainer.optimizers.RMSprop),
    "binarised inputs": (DeviceSplit, "first_batch", binarised),
    "a decaying rate": (chainer.training.Trainer, "run", with_a_decaying_rate),
}


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_the_code_gives_stocks_bits(monkeypatch, unchanged, edit):
    owner, name, value = EDITS[edit]
    if isinstance(owner, type):
        monkeypatch.setattr(owner, name, value)
    else:  # setattr would leave an inherited value on the object
        monkeypatch.setitem(vars(owner), name, value)
    named = "sample" if name == "__wrapped__" else name
    edited = assert_runs_on_stock(named, lambda **engine: trained(ROWS, **TINY, **engine))
    assert weights_of(edited) != unchanged
    monkeypatch.undo()
    assert methods.is_tied(edited.config)


def test_a_patch_of_the_losses_own_functions_gives_stocks_bits(unchanged):
    with mock.patch("chainer_acvae.nn.losses.F.exp", F.softplus):
        edited = assert_runs_on_stock("exp", lambda **engine: trained(ROWS, **TINY, **engine))
    assert weights_of(edited) != unchanged and methods.is_tied(edited.config)


@pytest.mark.parametrize(
    ("table", "name", "value", "named"),
    [
        (methods.METHODS, "censored", TwiceTheKl, "TwiceTheKl"),
        (kinds.KINDS, "gaussian", Laplace(), "Laplace"),
    ],
)
def test_a_class_of_ones_own_gives_stocks_bits(monkeypatch, unchanged, table, name, value, named):
    monkeypatch.setitem(table, name, value)
    rows = made_up("float32")
    edited = assert_runs_on_stock(named, lambda **engine: trained(rows, **TINY, **engine))
    assert weights_of(edited) != unchanged


class Halving(chainer.LinkHook):
    def forward_postprocess(self, args):
        args.out.array *= 0.5


def relu_decoder(method):
    decoder = method.nets["decoder"]
    decoder.forward = lambda *inputs: with_relu(decoder, *inputs)


def tied_weights(method):
    method.nets["adversary"].l1.W.array = method.nets["encoder"].l2.W.array[:4].T


CHANGES = {
    "main optimiser": lambda m: m.optimizers["main"].add_hook(HOOKS.WeightDecay(0.1)),
    "main opt": lambda m: m.nets["encoder"].l1.W.update_rule.add_hook(HOOKS.Lasso(0.1)),
    "adversary optimiser": lambda m: m.nets["adversary"].disable_update(),
    "beta1": lambda m: setattr(m.optimizers["main"], "beta1", 0.5),
    "config": lambda m: setattr(m, "config", m.config.replace(gamma=3)),
    "encoder/l1": lambda m: m.nets["encoder"].l1.add_hook(Halving()),
    "decoder.forward": relu_decoder,
    "adversary/l1/W": tied_weights,
}


@pytest.mark.slow
@pytest.mark.parametrize("named", CHANGES)
def test_a_change_of_the_objects_after_an_epoch_gives_stocks_bits(unchanged, named):
    def train(**engine):
        training = Training(methods.configure(**TINY, **engine), ROWS)

        def change(record):
            if record["epoch"] == 1:
                CHANGES[named](training.method)

        training.run(after_epoch=change)
        return training

    assert weights_of(assert_runs_on_stock(named, train)) != unchanged


def test_an_extension_runs_after_every_step_and_can_read_the_gradients():
    def train(**engine):
        training, seen = Training(methods.configure(**TINY, **engine), ROWS), []
        bias = training.method.nets["decoder"].l1.b
        training.run(lambda trainer: seen.append((bias.grad, bias.update_rule.state["m"].copy())))
        assert len(seen) == 4
        gradient, first_moment = seen[0]
        np.testing.assert_allclose(first_moment, 0.1 * gradient, rtol=1e-6, equal_nan=False)
        return training

    assert_runs_on_stock("extension", train)


@pytest.mark.parametrize("engine", ["fused", "portable"])
def test_a_fast_engine_leaves_no_gradient_to_misread(engine):
    networks = trained(ROWS, **TINY, engine=engine).method.networks
    assert [parameter.grad for parameter in networks.params()] == [None] * 12


def test_a_hook_on_all_links_is_obeyed(unchanged):
    with Halving():
        hooked = assert_runs_on_stock("hook", lambda **engine: trained(ROWS, **TINY, **engine))
    assert weights_of(hooked) != unchanged


def test_a_model_that_is_changed_after_training_encodes_as_changed():
    model = trained(ROWS, **TINY, engine="portable").model
    encoder, rows, (x, s, _) = model.method.nets["encoder"], ROWS.test, ROWS.schema.layouts
    encoder.forward = lambda *inputs: with_relu(encoder, *inputs)
    h = np.hstack([x.expand(rows.x), s.expand(rows.s)]) @ encoder.l1.W.array.T + encoder.l1.b.array
    means = (np.maximum(h, 0) @ encoder.l2.W.array.T + encoder.l2.b.array)[:, :4]
    with pytest.warns(UserWarning, match="stock engine.*encoder.forward"):
        np.testing.assert_allclose(model.codes(rows.x, rows.s, mean=True), means, atol=1e-6)


def test_what_a_method_reports_is_logged(monkeypatch):
    def reporting(self, batch, posterior, z):
        chainer.report({"rows": len(batch.x), "epochs_done": self.optimizers["main"].epoch})
        return self.reconstruction_nll(batch, z)

    monkeypatch.setattr(Censored, "loss", reporting)
    history = trained(ROWS, **TINY, engine="stock").history
    assert [record["train_rows"] for record in history] == [12, 12]
    assert [record["train_epochs_done"] for record in history] == [0, 1]


@pytest.mark.filterwarnings("ignore:Using the stock engine")
@pytest.mark.usefixtures("one_noise")
def test_an_engine_that_is_named_is_refused_and_its_models_still_open(
    acvae, refused, small, tmp_path, monkeypatch
):
    monkeypatch.setattr("chainer_acvae.figures.run.draw_run", lambda *_: [])
    train = "train", *small, "--epochs=1", "--out"
    acvae(*train, run := tmp_path / "portable", "--engine=portable")
    codes = chainer_acvae.load(run).encode(np.eye(784)[:3], 4)
    assert "--engine stock" in refused(*train, tmp_path / "new", "--engine=fused", "--network=conv")

    monkeypatch.setattr(Censored, "loss", annealed)
    np.testing.assert_allclose(chainer_acvae.load(run).encode(np.eye(784)[:3], 4), codes, atol=1e-5)
    (grid := tmp_path / "grid.toml").write_text("seed = 1")
    assert read_grid(str(grid))[0].config.engine == "stock"
    for command in (
        [*train, tmp_path / "new", "--engine=fused"],
        ["train", "--resume", "--epochs=2", "--out", run],
        ["verify", run],
        ["verify", run, "--engine=fused"],
    ):
        assert "Censored.loss" in refused(*command)
    assert not (tmp_path / "new").exists()


def test_the_shipped_code_stays_on_its_engine_whatever_else_chainer_does():
    chainer.serializers.DictionarySerializer().save(L.Linear(2, 2).copy("copy"))
    trained(ROWS, **TINY, engine="stock").method.networks.copy("copy")
    assert not Censored.__annotations__  # reading them makes them
    with warnings.catch_warnings(action="error"):
        assert trained(ROWS, **TINY).method.engine.name == "fused"


def test_a_digest_follows_the_text_and_not_its_place_or_its_line_endings(tmp_path, monkeypatch):
    file = "chainer_acvae/nn/losses.py"
    text, recorded = (tie.ROOT / file).read_text("utf-8"), tied.digest(file)
    monkeypatch.setitem(tied.PACKAGES, "chainer_acvae", tmp_path)
    (tmp_path / "nn").mkdir()
    (tmp_path / "nn/losses.py").write_text(text, "utf-8", newline="\r\n")
    assert tied.digest(file) == recorded
    (tmp_path / "nn/losses.py").write_text(text.replace("0.5", "0.6"), "utf-8")
    assert tied.digest(file) != recorded


@pytest.mark.slow
def test_an_edited_file_trains_on_stock_and_says_so_in_one_line(small, tmp_path):
    shutil.copytree(tie.ROOT / "chainer_acvae", tmp_path / "chainer_acvae")
    file, kl = tmp_path / "chainer_acvae/nn/losses.py", "F.gaussian_kl_divergence(mean, ln_var)"
    file.write_text(file.read_text("utf-8").replace(kl, f"F.clip({kl}, 1e4, 1e30)"), "utf-8")
    flags = *small, "--epochs=1", "--out=run"
    command = [sys.executable, "-m", "chainer_acvae.cli", "train", *flags]
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and "nn/losses.py" in done.stderr and done.stderr.count("\n") == 1
    assert json.loads((tmp_path / "run/config.json").read_text())["engine"] == "stock"
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["kl"] == pytest.approx(1e4 / 120)


@pytest.mark.slow
def test_a_patch_that_is_made_before_we_are_imported_is_not_vouched_for():
    script = (
        "import sys, chainer_acvae, chainer\n"
        "chainer.functions.tanh = chainer.functions.relu\n"
        "for name in [n for n in sys.modules if n.startswith('chainer_acvae')]:\n"
        "    del sys.modules[name]\n"
        "from chainer_acvae import methods\n"
        "print(methods.on_usable_engine(methods.configure()).engine)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["stock"], done.stderr
