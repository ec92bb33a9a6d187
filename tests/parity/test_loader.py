"""`check_loader`, on loaders with one fault each."""

import numpy as np
import pytest

import parity
from chainer_acvae import data, methods
from chainer_acvae.training.updater import EpochIterator
from parity import cli
from parity.whole_run import mnist

IMAGES, LABELS = mnist.read("train")


def shuffled(epoch):
    return np.random.default_rng(epoch).permutation(60_000)


def epochs(order=shuffled, scale=lambda x: x / np.float32(255), labels=LABELS, size=100):
    for rows in order(1), order(2):
        yield [(scale(IMAGES[r]), labels[r]) for r in np.split(rows, range(size, len(rows), size))]


@pytest.mark.slow
def test_the_packages_own_batches_pass():
    config = methods.configure(hidden=2, latent=1, device="cpu")
    dataset = data.load(config)
    batches = EpochIterator(methods.build(config, dataset.schema.layouts), dataset.train)
    first, second = ([next(batches)[:2] for _ in range(600)] for _ in range(2))
    assert parity.check_loader(first, second).verdict == "pass"


def by_batches(epoch):
    return shuffled(0).reshape(-1, 100)[np.random.default_rng(epoch).permutation(600)].ravel()


def through_a_buffer(epoch):
    return np.argsort(np.arange(60_000) + np.random.default_rng(epoch).exponential(1e4, 60_000))


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        ({"scale": lambda x: x / np.float32(256)}, "divided by 256"),
        ({"order": lambda epoch: shuffled(0)}, "second epoch's order is the same as the first's"),
        ({"scale": lambda x: (x / 255 - 0.1307) / 0.3081}, "run from -0.4242 to 2.821"),
        ({"scale": lambda x: 1.0 * (x > 127)}, "binarised"),
        ({"scale": lambda x: x.reshape(-1, 28, 28).mT / 255}, "are transposed"),
        ({"labels": np.roll(LABELS, 1)}, "labels are not their images'"),
        ({"labels": LABELS + 1}, "count from 1"),
        ({"order": lambda epoch: shuffled(epoch)[:59_900]}, "leaves out 100 of"),
        ({"order": by_batches}, "keeps together rows"),
        ({"order": through_a_buffer}, "Draw a new permutation"),
        ({"size": 128}, "A batch has 128 rows"),
    ],
)
@pytest.mark.slow
def test_a_fault_is_named(fault, told):
    judgement = parity.check_loader(*epochs(**fault))
    assert not judgement and all(told in each for each in judgement.faults), str(judgement)


def test_a_file_of_two_epochs(tmp_path, capsys):
    arrays = {}
    for number in 1, 2:
        rows = shuffled(number)[:1000].reshape(10, 100)
        arrays |= {f"epoch{number}/x": IMAGES[rows], f"epoch{number}/s": np.eye(10)[LABELS[rows]]}
    np.savez(tmp_path / "epochs.npz", **arrays)
    assert cli.main(["loader", str(tmp_path / "epochs.npz")]) == 1
    _, *faults = capsys.readouterr().out.splitlines()
    assert len(faults) == 2 and "not scaled" in faults[0] and "leaves out 59,000" in faults[1]


def test_a_generator_that_is_spent_after_one_epoch_is_explained():
    with pytest.raises(parity.ParityError, match="two epochs separately"):
        parity.check_loader(iter([(IMAGES[:100], LABELS[:100])]))
