"""A run that is stopped, in any way, goes on to the same bits or says why it cannot."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import h5py
import pytest

from chainer_acvae import AcvaeError, cli
from chainer_acvae.core import storage
from chainer_acvae.training.folder import RunFolder
from chainer_acvae.training.updater import Updater

RESULTS = ("log.jsonl", "metrics.json", "model.h5", "config.json")


@pytest.fixture(scope="module")
def train(small):
    return "train", *small, "--lambda=2", "--k=2", "--epochs=2"


@pytest.fixture(scope="module")
def whole(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    assert cli.main([*train, f"--out={out}"]) == 0
    return out


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("chainer_acvae.figures.run.draw_run", lambda *_: [])


def contents(folder, names=None):
    return {name: (folder / name).read_bytes() for name in names or os.listdir(folder)}


# One write for config.json, then five in each of two epochs.
@pytest.mark.parametrize("write", range(11))
def test_a_full_disk_at_any_write_loses_nothing(
    acvae, refused, train, whole, tmp_path, monkeypatch, no_pictures, write
):
    count, fsync = itertools.count(), os.fsync

    def fill_up(descriptor):
        if next(count) == write:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fill_up)
    assert "No space left on device" in refused(*train, "--out", tmp_path)
    assert not list(tmp_path.glob("*.partial"))
    acvae(*train, "--resume", "--out", tmp_path)
    assert contents(tmp_path, RESULTS) == contents(whole, RESULTS)


KILL_IN_WRITE = """
import itertools, os, signal, sys
from chainer_acvae import cli
count = itertools.count()
def die_half_way(descriptor):
    if next(count) == int(sys.argv[1]):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = die_half_way
cli.main(sys.argv[2:])
"""


@pytest.mark.parametrize("write", [0, 5, 7])  # config.json, and epoch 2's snapshot and log
def test_sigkill_during_a_write(acvae, train, whole, tmp_path, no_pictures, write):
    command = [sys.executable, "-c", KILL_IN_WRITE, str(write), *train, f"--out={tmp_path}"]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert list(tmp_path.glob("*.partial"))
    acvae(*train, "--resume", "--out", tmp_path)
    assert not list(tmp_path.glob("*.partial"))
    assert contents(tmp_path, RESULTS) == contents(whole, RESULTS)


def in_step(monkeypatch, number, action):
    update = Updater.update_core

    def update_core(self):
        if self.iteration == number:
            action(self)
        update(self)

    monkeypatch.setattr(Updater, "update_core", update_core)
    monkeypatch.setattr("chainer_acvae.engines.tied.edit", lambda: None)  # or stock would take over


def test_interrupt_in_mid_epoch(acvae, train, whole, tmp_path, monkeypatch, capsys, request):
    # A shell's background jobs inherit an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    with monkeypatch.context() as patch:
        in_step(patch, 4, lambda _: signal.raise_signal(signal.SIGINT))
        assert cli.main([*train, f"--out={tmp_path}"]) == 130
    assert "interrupted" in capsys.readouterr().err
    assert "Resuming after epoch 1 of 2" in acvae("train", "--resume", "--out", tmp_path)
    assert contents(tmp_path, RESULTS) == contents(whole, RESULTS)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_snapshot(refused, run, monkeypatch):
    kept = contents(run, ["snapshot.h5", "log.jsonl"])
    in_step(
        monkeypatch,
        7,
        lambda updater: updater.get_optimizer("main").target.encoder.l2.b.array.fill(1e30),
    )
    error = refused("train", "--resume", "--epochs=5", "--out", run)
    assert "non-finite in epoch 3" in error and "keeps epoch 2" in error
    assert contents(run, kept) == kept


def test_an_overflowing_weight(refused, small, tmp_path):
    assert "non-finite in epoch 1" in refused("train", *small, "--lambda=1e39", "--out", tmp_path)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-2000])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def empty_move(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"moves": [{}]}))


def from_the_future(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99


@pytest.mark.parametrize(
    ("name", "harm", "cause"),
    [
        ("snapshot.h5", cut_short, "damaged"),
        ("snapshot.h5", flip_a_bit, "damaged"),
        ("snapshot.h5", lambda path: path.write_bytes(b""), "damaged"),
        ("snapshot.h5", os.remove, "missing"),
        (
            "snapshot.h5",
            lambda path: shutil.copy(path.with_name("model.h5"), path),
            "not a snapshot",
        ),
        ("snapshot.h5", from_the_future, "format version 99"),
        ("config.json", lambda path: path.write_text("{"), "damaged"),
        ("config.json", lambda path: path.write_text("[]"), "damaged"),
        ("config.json", empty_move, "damaged"),
        ("config.json", os.remove, "no config.json"),
    ],
)
def test_damage_is_named_and_nothing_is_touched(refused, run, name, harm, cause):
    harm(run / name)
    before = contents(run)
    assert cause in refused("train", "--resume", "--epochs=3", "--out", run)
    assert contents(run) == before


def test_no_damage_to_a_header_goes_unnoticed(whole, tmp_path):
    original, _ = storage.read_archive(whole / "model.h5", "model")
    content, noticed = (whole / "model.h5").read_bytes(), 0
    for position in range(0, 4096, 29):
        damaged = bytearray(content)
        damaged[position] ^= 0x10
        (tmp_path / "model.h5").write_bytes(damaged)
        try:
            arrays, _ = storage.read_archive(tmp_path / "model.h5", "model")
        except AcvaeError:
            noticed += 1
        else:  # padding
            assert {n: a.tobytes() for n, a in arrays.items()} == {
                n: a.tobytes() for n, a in original.items()
            }
    assert noticed


def test_another_runs_snapshot(acvae, refused, train, run, tmp_path, no_pictures):
    acvae(*train, "--seed=1", "--out", tmp_path / "other")
    shutil.copy(tmp_path / "other" / "snapshot.h5", run)
    assert "another run: it differs in --seed" in refused("train", "--resume", "--out", run)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "already holds a run"),
        (["--resume", "--lambda=3"], "--lambda is 2.0, not 3.0"),
        (["--resume", "--epochs=1"], "has finished 2 epochs"),
    ],
)
def test_a_folder_that_holds_another_run(refused, run, flags, cause):
    before = contents(run)
    assert cause in refused("train", *flags, "--out", run)
    assert contents(run) == before


def test_two_processes_cannot_share_a_folder(refused, run):
    with RunFolder(run).locked():
        assert "another process" in refused("train", "--resume", "--out", run)


def test_resume_in_a_mistyped_folder(refused, tmp_path):
    assert "nothing to resume" in refused("train", "--resume", "--out", tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_other_threads_are_allowed_but_noted(acvae, run, no_pictures):
    assert "threads was 1, is 2" in acvae(
        "train", "--resume", "--epochs=3", "--threads=2", "--out", run
    )
    (move,) = json.loads((run / "config.json").read_text())["moves"]
    assert (move["after_epoch"], move["environment"]["threads"]) == (2, 2)


def test_a_run_that_finished_no_epoch_makes_way_but_a_foreign_file_does_not(
    acvae, refused, train, whole, tmp_path
):
    refused(*train, "--lambda=1e39", "--out", tmp_path / "ours")
    acvae(*train, "--out", tmp_path / "ours")
    assert contents(tmp_path / "ours", RESULTS) == contents(whole, RESULTS)
    (tmp_path / "config.json").write_text('{"mine": 1}')
    assert "not written by acvae" in refused(*train, "--out", tmp_path)
