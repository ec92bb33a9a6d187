"""A replay gives the tape's bits, and a method that could vary is never replayed in silence."""

import itertools
import warnings

import numpy as np
import pytest

from chainer_acvae import methods
from chainer_acvae.core import chainer
from chainer_acvae.data import Dataset, Split
from chainer_acvae.methods import Method
from chainer_acvae.methods.censored import Censored
from chainer_acvae.nn import losses
from chainer_acvae.training import batches, replay
from chainer_acvae.training.loop import Observer, Training
from tests.small_runs import assert_same_bits, made_up, trained

ROWS = made_up("float32", rows=131)  # in batches of 3: 43 whole ones, a short one, and three logs
SMALL = {"engine": "portable", "batch_size": 3, "lambda_": 2, "epochs": 3}

pytestmark = pytest.mark.filterwarnings("error:Steps are not replayed")


def on_the_tape(dataset, *prepare, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(replay.Replay, "__call__", replay.Replay._on_the_tape)
        return trained(dataset, *prepare, **SMALL | options | {"device": "cpu"})


def assert_replayed(dataset, *prepare, **options):
    training = trained(dataset, *prepare, **SMALL | options)
    assert any(training.updater._replay._recorded.values())
    assert_same_bits(training, on_the_tape(dataset, *prepare, **options))
    return training


def assert_not_replayed(why, *prepare):
    with pytest.warns(UserWarning, match=f"Steps are not replayed.*{why}") as said:
        training = trained(ROWS, *prepare, **SMALL | {"epochs": 1})
    assert len(said) == 1
    return training


@pytest.mark.parametrize(
    "options",
    [
        *({"method": method} for method in methods.METHODS),
        {"method": "vfae", "k": 3, "layers": 2},
        {"cond": "basic", "k": 2, "latent": 1},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_every_method_has_the_tapes_weights_moments_counts_and_log(options, device):
    assert_replayed(ROWS, device=device, **options)


def test_after_each_kind_of_step_is_recorded_no_step_runs_in_python(monkeypatch):
    training = trained(ROWS, **SMALL | {"epochs": 2})
    training.config, numbers = training.config.replace(epochs=3), []
    monkeypatch.setattr("chainer_acvae.engines.tape.Tape.minimize", None)
    monkeypatch.setattr(Observer, "step", lambda self, number: numbers.append(number))
    training.run(Observer())
    assert numbers == [88 + 20, 88 + 40, 88 + 44]


def test_a_slow_step_is_taken_alone_so_that_ctrl_c_need_not_wait(monkeypatch):
    monkeypatch.setattr(replay, "MOST_WORK", 1)
    updater = assert_replayed(ROWS).updater
    assert updater.advance(log=True) == updater.advance(log=True) == 1


def test_blocks_of_noise_may_end_anywhere_and_the_data_lie_by_columns(monkeypatch):
    expected = trained(ROWS, **SMALL)
    monkeypatch.setattr(batches, "NOISE_BLOCK", 90)
    split = Split(*map(np.asfortranarray, (ROWS.train.x, ROWS.train.s, ROWS.train.y)))
    assert_same_bits(assert_replayed(Dataset(ROWS.schema, split, split)), expected)


@pytest.mark.parametrize("threads", [1, 3])
def test_sparse_pixels_at_the_papers_size(mnist, threads):
    dataset = Dataset(mnist.schema, mnist.train[:2550], mnist.test[:100])
    assert_replayed(dataset, hidden=500, latent=20, batch_size=100, epochs=2, threads=threads)


def test_a_run_resumes_and_skips_ahead_to_the_same_weights(device):
    whole, begun = on_the_tape(ROWS), trained(ROWS, **SMALL | {"epochs": 2, "device": device})
    resumed, skipping = (Training(whole.config.replace(device=device), ROWS) for _ in range(2))
    resumed.restore(begun.state(), begun.history)
    resumed.run()
    assert_same_bits(resumed, whole)
    assert skipping.skip_to(3)["weights_sha256"] == whole.history[-1]["weights_sha256"]


def test_a_steady_fork_is_replayed(monkeypatch):
    def update(self, batch):
        posterior, z = self.encode(batch.x, batch.s, batch.noise)
        for _ in range(2):
            self.minimize("adversary", self.adversary_nll(batch, z.array))
        chainer.report({"kl": (kl := losses.prior_kl(posterior)), "rows": len(batch.x)})
        self.minimize("main", self.loss(batch, posterior, z) + self.weight * kl)

    monkeypatch.setattr(Censored, "update", update)
    monkeypatch.setattr(Censored, "weight", 0.3, raising=False)
    optimizers = assert_replayed(ROWS).method.optimizers
    assert (optimizers["main"].t, optimizers["adversary"].t) == (132, 264)


CALLS = itertools.count()


def counting(method):
    method.calls = getattr(method, "calls", 0) + 1
    return method.calls


def enclosed():
    calls = 0

    def weight(method, batch):
        nonlocal calls
        calls += 1
        return calls

    return weight


WEIGHTS = {
    "`t`": lambda method, batch: 1 + (method.optimizers["main"].t == 33),
    "counting stores": lambda method, batch: counting(method),
    "weight stores": enclosed(),
    "`(next|CALLS)`": lambda method, batch: 1 + next(CALLS) // 10**6,
    "`np`": lambda method, batch: 1 + (np.random.rand() > 2),
    "`seen`": lambda method, batch, seen=[]: 1,  # noqa: B006
    "reads an array's values": lambda method, batch: 2 if batch.x[0, 0] > 0.5 else 1,
}


def weigh_by(monkeypatch, weight):
    def loss(self, batch, posterior, z):
        kl = losses.prior_kl(posterior)
        return weight(self, batch) * kl + self.reconstruction_nll(batch, z)

    monkeypatch.setattr(Censored, "loss", loss)


@pytest.mark.parametrize("why", WEIGHTS)
def test_a_weight_that_could_vary_is_named(monkeypatch, why):
    weigh_by(monkeypatch, WEIGHTS[why])
    monkeypatch.setattr("chainer_acvae.methods.base.objection", lambda method: None)
    assert_not_replayed(why)


def test_one_odd_step_late_in_a_run_is_taken(monkeypatch):
    weigh_by(monkeypatch, lambda method, batch: 1)
    usual = trained(ROWS, **SMALL | {"epochs": 1})
    weigh_by(monkeypatch, WEIGHTS["`t`"])
    odd = assert_not_replayed("`t`")
    assert_same_bits(odd, on_the_tape(ROWS, epochs=1))
    assert odd.history != usual.history


def test_a_schedule_in_the_step_itself_is_noticed(monkeypatch):
    step = Method.step

    def decaying(self, batch):
        self.optimizers["main"].alpha *= 0.99
        return step(self, batch)

    monkeypatch.setattr(Method, "step", decaying)
    assert_not_replayed("decaying stores")


@pytest.mark.parametrize(
    "change",
    [
        lambda method: setattr(method.optimizers["main"], "alpha", 0.5 * method.config.gamma),
        lambda method: setattr(method, "config", method.config.replace(gamma=3)),
        lambda method: setattr(W := method.nets["decoder"].l1.W, "array", W.array * 0),
    ],
    ids=["rate", "settings", "weights"],
)
def test_a_change_between_epochs_is_obeyed(change):
    def run(replays):
        training = Training(methods.configure(hidden=5, device="cpu", **SMALL), ROWS)
        training.updater._replay._stopped = not replays
        training.run(lambda trainer: trainer.observation and change(training.method))
        return training

    with pytest.warns(UserWarning, match="changed between steps"):
        assert_same_bits(run(replays=True), run(replays=False))


def test_a_recording_that_differs_by_a_bit_is_dropped(monkeypatch):
    expected, batch = on_the_tape(ROWS, epochs=1), batches.DeviceSplit.batch

    def nudged(self, take, noise):
        return batch(self, take, noise if isinstance(noise, np.ndarray) else noise * (1 + 2**-23))

    monkeypatch.setattr(batches.DeviceSplit, "batch", nudged)
    assert_same_bits(assert_not_replayed("did not give the tape's bits"), expected)


def test_a_run_that_diverges_says_only_that():
    with warnings.catch_warnings(action="error"), pytest.raises(Exception, match="non-finite"):
        trained(ROWS, **SMALL | {"learning_rate": 1e30})
