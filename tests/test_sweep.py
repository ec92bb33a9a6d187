"""Grids, local workers and a real Dask cluster on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from chainer_acvae import cli
from chainer_acvae.sweeps import cluster, worker
from chainer_acvae.sweeps.grid import read_grid


def write_grid(folder, text):
    (folder / "grid.toml").write_text(text, encoding="utf-8")
    return str(folder / "grid.toml")


@pytest.fixture(scope="module")
def base(digits):
    return f'data = "{digits}"\nhidden = 16\nlatent = 3\nepochs = 2\ndevice = "cpu"\n'


@pytest.fixture(scope="module")
def plain_log(small, tmp_path_factory):
    """The log that `acvae train` gives for the grid's λ = 2."""
    out = tmp_path_factory.mktemp("plain")
    assert cli.main(["train", *small, "--lambda=2", "--epochs=2", f"--out={out}"]) == 0
    return (out / "log.jsonl").read_bytes()


def test_the_papers_grids():
    wang = [job.config for job in read_grid("wang") if job.config.method == "censored"]
    conditioned = [(0, 1), (2, 1), (5, 1), (20, 1), (0, 2), (0, 4), (0, 8)]
    basic = [(0, 1), (10, 1), (50, 1), (100, 1), (0, 8), (0, 20), (0, 50)]
    expected = [(c, *w, 0) for c in ("full", "partial") for w in conditioned]
    expected += [("basic", *w, 0) for w in basic]
    repeated = [
        ("full", 0, 1),
        ("partial", 0, 1),
        ("basic", 0, 1),
        ("full", 20, 1),
        ("partial", 20, 1),
    ]
    expected += [(*run, seed) for run in repeated for seed in (1, 2)]
    assert sorted((c.cond, c.lambda_, c.gamma, c.seed) for c in wang) == sorted(expected)
    assert {(c.epochs, c.threads) for c in wang} == {(100, 1)}
    assert sum(job.audit for job in read_grid("moyer")) == 3 * 3 * 5


def test_lists_multiply_and_paths_are_relative_to_the_file(tmp_path):
    text = '\ufeffdata = "a.csv"\r\nignore = ["id", "x"]\r\n'
    text += "[[grid]]\r\nlambda = [1, 2]\r\nseed = [0, 1]\r\n"
    jobs = read_grid(write_grid(tmp_path, text + "[[grid]]\nlambda = 1\naudit = true"))
    assert [(j.config.lambda_, j.config.seed, j.audit) for j in jobs] == [
        (1, 0, True), (1, 1, False), (2, 0, False), (2, 1, False),
    ]  # fmt: skip
    assert {(j.config.data, j.config.ignore) for j in jobs} == {
        (str(tmp_path / "a.csv"), ("id", "x"))
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no settings"),
        ("lambda = [1,", "grid.toml"),
        ("lamda = 1", "no setting 'lamda'"),
        ("lambda = [1, -1]", "--lambda must be"),
        ("lambda = []", "no values"),
        ("[grid]\nk = 1", "[[grid]]"),
        ("epochs = [1, 2]", "share the folder"),
        ('audit = "no"', "true or false"),
        (f"seed = {list(range(101))}\nk = {list(range(1, 101))}", "at most 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_grid_is_refused_before_any_run(refused, tmp_path, text, cause):
    assert cause in refused("sweep", write_grid(tmp_path, text), "--out", tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_failed_run_and_a_killed_worker_cost_only_themselves(
    base, plain_log, tmp_path, capsys, monkeypatch
):
    grid = write_grid(tmp_path, base + "lambda = [1e39, 3, 2]")
    diverging, killed, good = (tmp_path / job.name for job in read_grid(grid))

    class Doomed(subprocess.Popen):
        def __init__(self, command, **options):
            super().__init__(command, **options)
            if json.loads(command[-1])[2] == str(killed):
                os.kill(self.pid, signal.SIGKILL)

    monkeypatch.setattr(worker.subprocess, "Popen", Doomed)
    assert cli.main(["sweep", grid, f"--out={tmp_path}", "--workers=2"]) == 2
    printed = capsys.readouterr()
    assert f"{killed.name}: FAILED: its process was killed by signal 9" in printed.out
    assert f"{diverging.name}: FAILED" in printed.out and "non-finite" in printed.out
    assert "2 of 3 runs failed" in printed.err
    assert (good / "log.jsonl").read_bytes() == plain_log


@pytest.mark.slow
def test_interrupted_runs_go_on_and_finished_ones_are_skipped(
    acvae, base, small, plain_log, tmp_path
):
    grid = write_grid(tmp_path, base + "lambda = 2")
    run = tmp_path / read_grid(grid)[0].name
    acvae("train", *small, "--lambda=2", "--epochs=1", "--out", run)
    assert "0 finished, 1 to go" in acvae("sweep", grid, "--out", tmp_path)
    assert (run / "log.jsonl").read_bytes() == plain_log
    written = (run / "model.h5").stat().st_mtime_ns
    assert "1 finished, 0 to go" in acvae("sweep", grid, "--out", tmp_path)
    assert (run / "model.h5").stat().st_mtime_ns == written


@pytest.mark.slow
def test_a_worker_does_not_outlive_its_sweep_and_leaves_standard_input_alone(base, tmp_path):
    (job,) = read_grid(write_grid(tmp_path, base), epochs=10**6)
    request = json.dumps([job.config.to_json(), False, str(tmp_path), 99])
    command = [sys.executable, "-m", worker.__name__, request]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        while not (tmp_path / "log.jsonl").exists():
            assert child.poll() is None, child.stderr.read()
            time.sleep(0.05)
        standard_input = os.path.realpath(f"/proc/{child.pid}/fd/0")
        child.stdin.close()
        assert child.wait(timeout=60) == 1
    assert standard_input == os.devnull or sys.platform != "linux"


def test_a_sweep_whose_data_have_changed_is_refused(acvae, refused, tmp_path):
    rows = "a,site\n" + "".join(f"{n / 7},{'ns'[n % 2]}\n" for n in range(30))
    (table := tmp_path / "t.csv").write_text(rows)
    grid = write_grid(tmp_path, 'data = "t.csv"\nnuisance = "site"\nepochs = 1\nhidden = 3')
    run = tmp_path / read_grid(grid)[0].name
    acvae("train", "--data", table, "--nuisance=site", "--epochs=1", "--hidden=3", "--out", run)
    assert "1 finished" in acvae("sweep", grid, "--out", tmp_path)
    table.write_text(rows + "0.5,n\n")
    assert "t.csv has changed since" in refused("sweep", grid, "--out", tmp_path)


def test_an_audit_without_its_pictures_is_not_finished(tmp_path):
    run = shutil.copytree(Path(__file__).with_name("stored") / "table-run-1", tmp_path / "run")
    job = worker.Job(worker.RunFolder(run).read_manifest().config, audit=True)
    (run / "curves.png").touch()
    assert not worker.is_finished(job, run)
    for picture in "leakage.png", "tsne.png":
        (run / picture).touch()
    assert worker.is_finished(job, run)


@pytest.mark.slow
def test_dask_brings_the_same_bits_home_though_a_worker_dies(
    acvae, base, plain_log, tmp_path, monkeypatch
):
    from distributed import LocalCluster

    monkeypatch.setattr(cluster, "LEG_SECONDS", 0)  # every epoch travels
    grid = write_grid(tmp_path, base + "lambda = [2, 3]")
    unpack, doomed = cluster._unpack, []

    def kill_a_worker_after_the_first_leg(files, path):
        unpack(files, path)
        if doomed:
            os.kill(doomed.pop(), signal.SIGKILL)

    monkeypatch.setattr(cluster, "_unpack", kill_a_worker_after_the_first_leg)
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "local_directory": str(tmp_path / "dask"),
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers:
        doomed.append(workers.workers[0].pid)
        acvae("sweep", grid, "--scheduler", workers.scheduler_address, "--out", tmp_path)
    first, second = (tmp_path / job.name for job in read_grid(grid))
    assert not doomed and (first / "log.jsonl").read_bytes() == plain_log
    assert (second / "transfer.png").exists() and "identical" in acvae("verify", second)
