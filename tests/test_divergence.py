"""acvae verify finds the step and the tensor at which two runs part, or says that it cannot."""

import json
import shutil
import statistics

import numpy as np
import pandas as pd
import pytest

import chainer_acvae
from chainer_acvae import cli, data, methods
from chainer_acvae.core import chainer, storage, stream
from chainer_acvae.training import divergence, steps
from chainer_acvae.training.extensions import Extensions
from chainer_acvae.training.loop import Observer
from chainer_acvae.training.run import run

pytestmark = pytest.mark.slow

ROWS, STEPS = 480, 240  # in an epoch
TENSOR = "decoder/l1/W"


class Planter(Observer):
    def __init__(self, at, change):
        self._at, self._change = at, change

    def begin(self, training, folder):
        self._weights = training.method.nets["decoder"].l1.W.array

    def step(self, number):
        if number == self._at:
            self._weights[1, 0] = self._change(self._weights[1, 0])


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("table") / "rows.csv"
    rows = {
        "u": rng.normal(size=ROWS).round(3),
        "flag": rng.integers(2, size=ROWS),
        "site": ["a", "b"] * 240,
    }
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


def train(out, table, observer=None, resume=False, **settings):
    data = {"data": table, "test_data": table, "nuisance": "site", "method": "censored"}
    sizes = {"hidden": 3, "latent": 2, "batch_size": 2, "epochs": 3, "threads": 1, "device": "cpu"}
    run(out, data | sizes | settings, resume, observer or Observer())
    return out


@pytest.fixture(scope="module")
def clean(table, tmp_path_factory):
    """With two more seeds beside it, so that few tests need to train those."""
    folder = tmp_path_factory.mktemp("seeds")
    for seed in 1, 2:
        train(folder / f"seed{seed}", table, seed=seed, engine="portable")
    return train(folder / "clean", table)


@pytest.fixture(scope="module")
def planted(table, clean):
    return train(
        clean.with_name("planted"), table, Planter(700, lambda w: w + 0.25), engine="stock"
    )


@pytest.fixture
def verify(capsys):
    def call(*arguments, status=1):
        found, printed = cli.main(["verify", *map(str, arguments)]), capsys.readouterr()
        assert found == status, printed
        return printed.out

    return call


def line_with(words, printed):
    (line,) = (line for line in printed.splitlines() if words in line)
    return line


def test_a_difference_planted_at_step_700_is_found_there(verify, clean, planted):
    for runs in [planted], [clean, planted], [planted, clean]:
        printed = verify(*runs, "--engine=fused")  # stock's bits, but sooner
        assert "at epoch 3" in printed and "at step 700." in printed
        assert f"1 tensor: {TENSOR}." in printed
        assert "real difference: its sum differs by 0.25," in line_with("The gap", printed)
    assert str(planted) in line_with("cannot be replayed", printed)
    assert str(clean) in line_with("replays here", printed)


def test_one_planted_bit_is_found_but_a_sum_does_not_show_its_size(verify, table, tmp_path):
    planter = Planter(17, lambda w: np.nextafter(w, np.float32(9)))
    printed = verify(
        train(tmp_path / "run", table, planter, engine="stock", batch_size=20, epochs=1)
    )
    assert "at step 17." in printed and f"1 tensor: {TENSOR}." in printed
    assert "unknown" in line_with("The gap", printed) and "last bits" not in printed
    with pytest.warns(UserWarning, match=f"step 17.*{TENSOR}"):
        assert not chainer_acvae.verify(tmp_path / "run")


def test_two_records_are_compared_where_neither_run_can_be_replayed(verify, table, tmp_path):
    copy = shutil.copy(table, tmp_path)
    options = {"engine": "stock", "batch_size": 40, "epochs": 2}
    first = train(tmp_path / "a", copy, **options)
    second = train(tmp_path / "b", copy, Planter(15, lambda w: w + 1), **options)
    (tmp_path / table.name).unlink()
    printed = verify(first, second)
    assert printed.count("cannot be replayed") == 2 and "spread over seeds is not known" in printed
    assert "at step 15." in printed and f"1 tensor: {TENSOR}." in printed
    (second / steps.FILE).unlink()  # as in a run of an earlier release
    printed = verify(first, second)
    assert "part in epoch 2." in printed and "at step" not in printed


def test_a_step_that_nothing_recorded_is_not_guessed(verify, table, clean):
    fast = train(clean.with_name("fast"), table, Planter(700, lambda w: w + 0.25))
    printed = verify(clean, fast)
    assert f"steps {2 * STEPS + 1} to {3 * STEPS}" in printed and "--engine stock" in printed
    assert TENSOR not in printed.partition("They part")[2]


def test_a_change_between_two_sittings_is_found_on_the_default_engine(verify, table, clean):
    folder = train(clean.with_name("resumed"), table, epochs=1)
    state, details = storage.read_archive(folder / "snapshot.h5", "snapshot")
    state[f"model:main/{TENSOR}"][0, 0] += 1e-4  # too little for a snapshot's own check
    del details["scalars"], details["kind"]
    storage.write_archive(folder / "snapshot.h5", "snapshot", state, details)
    printed = verify(train(folder, table, resume=True, epochs=2))
    assert f"at step {STEPS}." in printed and f"1 tensor: {TENSOR}." in printed


def test_one_changed_cell_shows_at_the_step_that_has_its_row(verify, table, clean, tmp_path):
    rows, place = pd.read_csv(table), 301
    rows.loc[stream(0, "order").permutation(ROWS)[place], "flag"] ^= 1
    rows.to_csv(tmp_path / "edited.csv", index=False)
    edited = train(tmp_path / "run", tmp_path / "edited.csv", epochs=1)
    (edited / steps.FILE).unlink()
    printed = verify(clean, edited)
    assert " flag;" in line_with("Data:", printed) and printed.count("replays here") == 2
    assert f"at step {place // 2 + 1}." in printed
    assert "real difference" in line_with("The gap", printed)


def test_another_arithmetic_is_last_bits_though_its_data_lay_elsewhere(
    verify, table, clean, tmp_path
):
    other = train(tmp_path / "run", shutil.copy(table, tmp_path), engine="portable", epochs=1)
    (tmp_path / table.name).unlink()
    stored = json.loads((other / "config.json").read_text())
    stored["environment"]["cpu"] = "Another"
    (other / "config.json").write_text(json.dumps(stored))
    printed = verify(clean, other)
    assert "portable" in line_with("Settings:", printed)
    assert "Another" in line_with("Machines:", printed) and printed.count("replays here") == 2
    assert "last bits" in line_with("The gap", printed)
    assert "no more than seeds" in line_with("ELBO", printed)


def test_the_gap_stands_beside_the_spread_of_seeds_found_or_trained(verify, table, clean, tmp_path):
    other = train(tmp_path / "other", table, gamma=0.0, learning_rate=0.05, epochs=1)
    alone = shutil.copytree(clean, tmp_path / "alone")
    logs = (clean.with_name(name) / "log.jsonl" for name in ("clean", "seed1", "seed2"))
    spread = statistics.stdev(json.loads(log.read_text().split("\n")[0])["kl"] for log in logs)
    for first, trains in (clean, 0), (alone, 2):
        printed = verify(first, other)
        assert printed.count("Training seed") == trains
        assert f"±{spread:.2g}: more than seeds" in line_with("KL to", printed)
    assert "gamma 1.0 against 0.0" in printed and "at step 1." in printed


def test_networks_of_other_shapes(verify, table, clean, tmp_path):
    printed = verify(clean, train(tmp_path, table, layers=2, batch_size=100, epochs=1))
    assert "initial weights differ" in printed and "another shape" in printed


def test_runs_that_agree_are_not_trained_but_their_files_are_checked(
    verify, refused, clean, planted, tmp_path, monkeypatch
):
    monkeypatch.delattr(divergence, "Training")
    verify(clean, planted, "--epochs=2", status=0)
    assert "--epochs 4" in refused("verify", clean, planted, "--epochs=4")
    copy = shutil.copytree(clean, tmp_path / "copy")
    (copy / "log.jsonl").write_text((clean / "log.jsonl").read_text().replace('"kl": ', '"kl": 1'))
    assert "kl was" in verify(clean, copy)
    shutil.copy(planted / "model.h5", copy)
    assert "model.h5" in refused("verify", clean, copy)


def test_a_resumed_run_keeps_its_record(table, tmp_path):
    options = {"engine": "stock", "batch_size": 40}
    whole = steps.read_steps(train(tmp_path / "whole", table, epochs=2, **options))[1]
    train(tmp_path / "parts", table, epochs=1, **options)
    parts = steps.read_steps(train(tmp_path / "parts", table, resume=True, epochs=2, **options))[1]
    assert list(parts) == list(range(25))
    assert all(np.array_equal(parts[step], whole[step]) for step in parts)


def test_a_slightly_changed_cell_is_named_and_is_not_rounding(verify, table, tmp_path):
    rows, options = pd.read_csv(table), {"test_data": None, "batch_size": 100, "epochs": 1}
    rows.loc[17, "u"] += 0.002
    rows.to_csv(tmp_path / "edited.csv", index=False)
    files = {"a": table, "b": tmp_path / "edited.csv"}
    printed = verify(*(train(tmp_path / name, file, **options) for name, file in files.items()))
    assert "u most in data row 18, by 0.002." in printed and "last bits" not in printed


@pytest.mark.filterwarnings("ignore")
def test_seeds_of_another_experiment_are_not_pooled(verify, table, tmp_path):
    options = {"data": table, "nuisance": "site", "method": "censored", "hidden": 3, "epochs": 1}
    start = tmp_path / "start.npz"

    def begun(name, first_weights, extensions=(), **settings):
        config = methods.configure(**options, seed=first_weights)
        nets = methods.build(config, data.load(config).schema.layouts).networks
        chainer.serializers.save_npz(str(start), nets)
        given = options | settings | {"weights": start}
        return run(tmp_path / name, given, False, Observer(), extensions=Extensions(extensions))[
            0
        ].path

    other = begun("other weights", 1, seed=1)
    extended = begun("extended", 0, [lambda trainer: None], seed=2)
    plain = begun("plain", 0)
    assert verify(plain, other).count("Training seed") == 2
    for first in extended, other:  # the second's file of weights has changed since
        printed = verify(first, plain)
        assert "Training seed" not in printed and "seeds explain" not in printed
