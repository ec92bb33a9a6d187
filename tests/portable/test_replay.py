"""A replay gives the tape's bits."""

import warnings

import numpy as np
import pytest

from chainer_acvae import methods
from chainer_acvae.data import Dataset, Split
from chainer_acvae.engines import tied
from chainer_acvae.training import batches, replay
from chainer_acvae.training.loop import Observer, Training
from tests.small_runs import assert_same_bits, made_up, trained

ROWS = made_up("float32", rows=131)  # in batches of 3: 43 whole ones, a short one, and three logs
SMALL = {"engine": "portable", "hidden": 17, "latent": 4, "batch_size": 3, "lambda_": 2}
SMALL |= {"epochs": 3, "device": "cpu"}

pytestmark = pytest.mark.filterwarnings("error:Steps are not replayed")


@pytest.fixture
def patch(monkeypatch):
    """Changes the engine's own code, which the rule would otherwise hand to stock Chainer."""
    monkeypatch.setattr(tied, "edit", lambda: None)
    return monkeypatch.setattr


def on_the_tape(dataset, **options):
    training = Training(methods.configure(**SMALL | options | {"device": "cpu"}), dataset)
    training.updater._replay._stopped = True
    training.run()
    return training


def assert_replayed(dataset, **options):
    training = trained(dataset, **SMALL | options)
    assert any(training.updater._replay._recorded.values())
    assert_same_bits(training, on_the_tape(dataset, **options))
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


def test_after_each_kind_of_step_is_recorded_no_step_runs_in_python(patch):
    training = trained(ROWS, **SMALL | {"epochs": 2})
    training.config, numbers = training.config.replace(epochs=3), []
    patch("chainer_acvae.engines.tape.Tape.minimize", None)
    patch(Observer, "step", lambda self, number: numbers.append(number))
    training.run(Observer())
    assert numbers == [88 + 20, 88 + 40, 88 + 44]


def test_a_slow_step_is_taken_alone_so_that_ctrl_c_need_not_wait(patch):
    patch(replay, "MOST_WORK", 1)
    updater = assert_replayed(ROWS).updater
    assert updater.advance(log=True) == updater.advance(log=True) == 1


def test_blocks_of_noise_may_end_anywhere_and_the_data_lie_by_columns(patch):
    expected = trained(ROWS, **SMALL)
    patch(batches, "NOISE_BLOCK", 90)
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


def test_moments_that_are_replaced_between_epochs_are_the_ones_that_move():
    def run(replays):
        training = Training(methods.configure(**SMALL), ROWS)
        training.updater._replay._stopped = not replays
        rule = training.method.nets["decoder"].l1.W.update_rule
        training.run(after_epoch=lambda record: rule.state.update(m=0 * rule.state["m"]))
        return training

    assert_same_bits(run(replays=True), run(replays=False))


def test_a_recording_that_differs_by_a_bit_is_dropped(patch):
    expected, batch = on_the_tape(ROWS, epochs=1), batches.DeviceSplit.batch

    def nudged(self, take, noise):
        return batch(self, take, noise if isinstance(noise, np.ndarray) else noise * (1 + 2**-23))

    patch(batches.DeviceSplit, "batch", nudged)
    with pytest.warns(UserWarning, match="not replayed.*bits") as said:
        assert_same_bits(trained(ROWS, **SMALL | {"epochs": 1}), expected)
    assert len(said) == 1


def test_a_run_that_diverges_says_only_that():
    with warnings.catch_warnings(action="error"), pytest.raises(Exception, match="non-finite"):
        trained(ROWS, **SMALL | {"learning_rate": 1e30})
