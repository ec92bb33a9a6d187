"""Clusters, containers and laptops: other libraries, file systems and ways of being stopped."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from chainer_acvae import cli
from chainer_acvae.training import environment
from chainer_acvae.training.updater import Updater

ROOT, STORED = Path(__file__).parents[1], Path(__file__).with_name("stored")

pytestmark = pytest.mark.slow


def python(script, *arguments, **variables):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    options = {"capture_output": True, "text": True, "cwd": ROOT}
    return subprocess.run(command, env=os.environ | variables, **options)


def test_ctrl_c_in_a_weak_references_callback_stops_training(small, tmp_path, monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    update = Updater.update_core

    def update_core(self):
        if self.iteration == 1:
            doomed = set()
            watcher = weakref.ref(doomed, lambda _: signal.raise_signal(signal.SIGINT))
            del doomed
            assert watcher() is None
            time.sleep(1)
        update(self)

    monkeypatch.setattr(Updater, "update_core", update_core)
    assert cli.main(["train", *small, "--epochs=2", f"--out={tmp_path}"]) == 130
    assert not (tmp_path / "log.jsonl").exists()


def test_ctrl_c_just_after_launch_gives_one_line():
    done = python(
        "import runpy, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "sys.addaudithook(lambda event, about: event == 'import' and about[0] == 'numpy'"
        " and signal.raise_signal(signal.SIGINT))\n"
        "runpy.run_path('train.py', run_name='__main__')"
    )
    assert done.returncode and done.stderr == "error: interrupted; no finished file is lost\n"


def test_a_rerun_removes_what_a_killed_encode_left(acvae, tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as killed:
        pass
    for writer in killed.pid, os.getppid():
        (tmp_path / f".z[1].csv.{writer}.partial").touch()
    acvae("encode", STORED / "table-run-1", STORED / "people.csv", "-o", tmp_path / "z[1].csv")
    assert set(os.listdir(tmp_path)) == {"z[1].csv", f".z[1].csv.{os.getppid()}.partial"}


def test_a_disk_that_fills_within_a_models_file_gives_one_line(tmp_path):
    done = python(
        "import resource, signal, sys, chainer_acvae\n"
        "model = chainer_acvae.load('pretrained')\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
        "for size in 0, 700, 10**6:\n"
        "    resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))\n"
        "    try: model.save(sys.argv[1])\n"
        "    except chainer_acvae.AcvaeError as error: print(error)",
        tmp_path / "model.h5",
    )
    assert (done.stdout.count("File too large"), done.stderr, os.listdir(tmp_path)) == (3, "", [])


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks(acvae, refused, small, tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    acvae("train", *small, "--epochs=1", "--out", tmp_path / "run")
    shutil.copytree(tmp_path / "run", tmp_path / "left")
    for name in ".lock", ".lock.held":  # as a job that was killed on another machine leaves them
        (tmp_path / "left" / name).write_text("1\nanother-host\n")
    resume = "train", "--resume", "--epochs=2", "--out", tmp_path / "left"
    os.unlink(refused(*resume).split("delete ")[1].strip())
    assert "epoch 2/2" in acvae(*resume)


def test_threads_that_cannot_be_set_are_not_recorded(acvae, small, tmp_path, monkeypatch):
    build = np.show_config(mode="dicts")
    apple = build | {"Build Dependencies": {"blas": {"name": "accelerate"}}}
    monkeypatch.setattr(environment.np, "show_config", lambda mode: apple)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    printed = acvae("train", *small, "--epochs=1", "--threads=3", "--out", tmp_path)
    stored = json.loads((tmp_path / "config.json").read_text())
    assert "--threads does nothing" in printed
    assert stored["threads"] is stored["environment"]["threads"] is None


def test_another_installed_chainer_does_not_win(tmp_path):
    (tmp_path / "chainer").mkdir()
    (tmp_path / "chainer" / "__init__.py").write_text("__version__ = '6.7.0'")
    ours = python(
        "import chainer_acvae, chainer; print(chainer.__version__)", PYTHONPATH=str(tmp_path)
    )
    assert ours.stdout == "7.8.1\n"
    theirs = python("import chainer, chainer_acvae", PYTHONPATH=str(tmp_path))
    assert theirs.returncode == 1 and theirs.stderr.count("\n") == 1
    assert "needs Chainer 7.8.1, but has 6.7.0" in theirs.stderr


def test_the_default_engine_where_no_cache_can_be_written(small, tmp_path):
    """Root may write anywhere, so files stand where the caches' folders would be."""
    package = shutil.copytree(
        ROOT / "chainer_acvae",
        tmp_path / "chainer_acvae",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    variables = {key: value for key, value in os.environ.items() if "CACHE" not in key}
    command = [sys.executable, "-m", "chainer_acvae.cli", "train", *small, "--epochs=1"]
    done = subprocess.run(
        command, cwd=tmp_path, env=variables | {"HOME": str(home)}, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Engine: fused" in done.stdout, done.stderr


def test_the_main_jobs_on_the_lowest_declared_versions(tmp_path):
    lowest = os.environ.get("ACVAE_PYTHON_LOWEST") or pytest.skip("ACVAE_PYTHON_LOWEST is not set")
    people = pd.read_csv(STORED / "people.csv")
    people.to_excel(tmp_path / "people.xlsx", index=False)
    settings = json.loads((STORED / "table-run-1" / "config.json").read_text())
    roles = f"--nuisance={settings['nuisance']} --target={settings['target']} --ignore=id"
    to = people[settings["nuisance"]].iloc[0]
    shutil.copy(STORED / "people.csv", tmp_path)
    script = f"""
import pandas as pd, chainer_acvae, parity.cli
from chainer_acvae.cli import main
for line in [
    "train --data people.csv {roles} --method vib --epochs 2 --hidden 8 --out run",
    "train --data people.xlsx {roles} --epochs 1 --hidden 8 --na-values=-9 --out sheet",
    "train --epochs 1 --hidden 8 --lambda 20 --out digits",
    "verify run", "evaluate pretrained", "audit run", "report .",
    "encode run people.csv -o z.parquet", "predict run people.csv -o p.csv",
    "transfer run people.csv --to {to} -o t.csv", "export run -o m.safetensors",
]:
    assert main(line.split()) == 0, line
assert parity.cli.main("export cases --format safetensors --record --case *-full-kl-*".split()) == 0
table = pd.read_csv("people.csv").drop(columns="id").dropna()
groups = table.pop({settings["nuisance"]!r})
codes = chainer_acvae.InvariantEncoder(epochs=1).fit_transform(table, sensitive_features=groups)
assert codes.shape == table.shape  # the recipe gives a narrow table a dimension for each column
"""
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [lowest, "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
