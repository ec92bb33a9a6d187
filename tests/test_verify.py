"""acvae verify says "identical" only when it is, and otherwise says why."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from chainer_acvae import cli
from chainer_acvae.engines.kernels import numpy_exp
from chainer_acvae.training import cpu_kernels, environment
from tests.released.test_bits import published_kernels  # noqa: F401

TABLE = Path(__file__).parents[1] / "docs/results/runs.csv"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def whole(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    assert cli.main(["train", *small, "--lambda=2", "--epochs=2", f"--out={out}"]) == 0
    return out


@pytest.fixture
def run(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "run")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def verify(capsys, *arguments):
    return cli.main(["verify", *map(str, arguments)]), capsys.readouterr().out


def test_verify_writes_nothing_and_finds_the_run_identical(acvae, run):
    before = contents(run)
    assert "identical weights and metrics in 2 of 2" in acvae("verify", run)
    assert "in 1 of 2" in acvae("verify", run, "--epochs=1")
    assert contents(run) == before


def test_verify_names_the_first_epoch_the_gap_and_the_environment(run, capsys):
    edit_first_epoch(run, elbo=lambda x: x - 0.25)
    config = json.loads((run / "config.json").read_text())
    config["environment"]["numpy"] = "2.0.0"
    (run / "config.json").write_text(json.dumps(config))
    status, printed = verify(capsys, run)
    assert status == 1 and "epoch 2/2" not in printed
    assert "first at epoch 1" in printed and "by +0.25" in printed and "numpy was 2.0.0" in printed


def edit_first_epoch(run, **changes):
    first, second = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    first |= {name: change(first[name]) for name, change in changes.items()}
    (run / "log.jsonl").write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")


def test_a_last_digit_of_a_logged_figure_is_told_and_passes(run, capsys):
    edit_first_epoch(run, train_loss=lambda x: x * (1 + 2**-23), kl=lambda x: x + 5e-7)
    status, printed = verify(capsys, run)
    assert status == 0 and "identical weights in 2 of 2" in printed
    assert "kl by up to 5e-07" in printed and "train_loss by up to" in printed
    assert "identical weights and metrics" not in printed


@pytest.mark.parametrize(
    "changes",
    [
        {"train_loss": lambda x: x * (1 + 1e-6)},
        {"adversary_accuracy": lambda x: x + 1e-5},
        {"elbo": lambda x: float("nan")},
        {"elbo": lambda x: float("inf")},
        {"kl": lambda x: None},
    ],
)
def test_a_real_change_of_a_figure_fails_though_the_weights_are_the_same(run, capsys, changes):
    edit_first_epoch(run, **changes)
    status, printed = verify(capsys, run)
    assert status == 1 and "The weights are identical" in printed


def test_other_weights_fail_and_excuse_no_digit(run, capsys):
    edit_first_epoch(run, weights_sha256=lambda x: x[::-1], kl=lambda x: x + 5e-7)
    status, printed = verify(capsys, run)
    assert status == 1 and "The weights differ" in printed and "kl was" in printed


def test_verify_compares_the_stored_model(run, capsys):
    with h5py.File(run / "model.h5", "r+") as file:
        file["decoder/l1/b"][0] += 0.5
    status, printed = verify(capsys, run)
    assert status == 1 and "up to 0.5, in decoder/l1/b" in printed
    assert "The weights differ" in printed


def test_verify_refuses_more_epochs_than_were_run(refused, run):
    assert "from 1 to 2" in refused("verify", run, "--epochs=3")


def in_a_shell(*arguments, **variables):
    command = [sys.executable, "-m", "chainer_acvae.cli", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_shipped_portable_run(acvae):
    assert "identical weights and metrics in 1 of 100" in acvae("verify", "portable", "--epochs=1")


@pytest.mark.usefixtures("published_kernels")
def test_the_shipped_model_from_other_kernels():
    printed = in_a_shell("verify", "pretrained", "--epochs=1", OPENBLAS_CORETYPE="Nehalem")
    assert "Taking on the run's kernels: OPENBLAS_CORETYPE=Haswell" in printed
    assert "identical weights and metrics in 1 of 100" in printed


@pytest.mark.usefixtures("published_kernels")
def test_a_row_of_the_published_table():
    assert "identical" in in_a_shell(
        "verify", TABLE, "--row=german-vib-partial-lambda0.0001-beta0.003-seed0"
    )


@pytest.mark.parametrize("row", [[], ["--row=0"], ["--row=nothing"]])
def test_a_row_must_be_one(refused, row):
    assert "must pick one row" in refused("verify", TABLE, *row)


def test_kernels_that_the_processor_lacks_are_named_before_training(run, capsys, monkeypatch):
    recorded = json.loads((run / "config.json").read_text())["environment"]["blas_kernel"]
    monkeypatch.setitem(cpu_kernels.NEEDS, recorded, "avx1024")
    first_line = verify(capsys, run)[1].splitlines()[0]
    assert first_line.startswith("Expect other bits") and "need avx1024" in first_line


def test_a_changed_random_stream_is_named_as_the_cause(run, capsys, monkeypatch):
    monkeypatch.setattr(environment, "fingerprint", lambda: "another")
    assert "draws other random numbers from a seed" in verify(capsys, run)[1]


@pytest.mark.parametrize(("first", "second"), [("fused", "portable"), ("portable", "stock")])
def test_a_run_that_changed_its_arithmetic_never_passes(
    acvae, refused, small, tmp_path, capsys, first, second
):
    run = tmp_path / "run"
    acvae("train", *small, f"--engine={first}", "--epochs=1", "--out", run)
    assert "will differ" in acvae(
        "train", "--resume", f"--engine={second}", "--epochs=2", "--out", run
    )
    assert "identical" in acvae("verify", run, "--epochs=1")
    status, printed = verify(capsys, run)
    assert status == 1 and "resumed after epoch 1: arithmetic was" in printed
    acvae("report", tmp_path)
    table = tmp_path / "report" / "runs.csv"
    digest = json.loads((run / "metrics.json").read_text())["weights_sha256"]
    assert "changed its arithmetic" in refused("verify", table, "--row", digest)


def test_other_threads_are_no_change_to_a_portable_run(acvae, small, tmp_path):
    acvae("train", *small, "--engine=portable", "--epochs=1", "--out", tmp_path)
    assert "differ" not in acvae(
        "train", "--resume", "--threads=2", "--epochs=2", "--out", tmp_path
    )
    assert "identical weights and metrics in 2 of 2" in acvae("verify", tmp_path)


def exp_ties():
    """Every float32 within 40 places of an odd multiple of ½ ln 2 that counts as a tie."""
    near = np.float32((np.arange(-126, 126) + 0.5) * np.log(2)).view("i4")
    x = (near[:, None] + np.arange(-40, 41, dtype="i4")).view("f4")
    return x[numpy_exp.is_tie(x)]


@pytest.mark.usefixtures("published_kernels")
def test_exp_is_rounded_as_on_the_runs_system():
    x = exp_ties()
    assert len(x) > 200 and np.array_equal(numpy_exp.exp_of_ties(x, fused=False), np.exp(x))
    linux = {"simd": "X86_V3", "device": "cpu", "platform": "Linux x86_64 glibc 2.36"}
    windows, x = linux | {"platform": "Windows AMD64 "}, np.float32([-3.8123095, 1])

    def places_off():
        return (numpy_exp.exp(x).view("i4") - np.exp(x).view("i4")).tolist()

    with numpy_exp.as_recorded(windows, linux):
        assert places_off() == [-2, 0]  # as NumPy on Windows was seen to give
    assert places_off() == [0, 0]
    for recorded in linux, windows | {"arithmetic": "portable"}, windows | {"simd": ""}, {}:
        with numpy_exp.as_recorded(recorded, linux):
            assert places_off() == [0, 0]


def test_a_row_of_one_epoch(acvae, small, tmp_path):
    acvae("train", *small, "--epochs=1", "--out", tmp_path / "runs" / "one")
    acvae("report", tmp_path / "runs", "--out", tmp_path / "report")
    row = json.loads((tmp_path / "runs/one/metrics.json").read_text())["weights_sha256"]
    assert "identical" in acvae("verify", tmp_path / "report/runs.csv", "--row", row)
