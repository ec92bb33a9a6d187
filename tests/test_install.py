"""Each way of installing works in an empty environment, with no flag or variable."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def call(*command, cwd, **variables):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["checkout", "wheel", "git"])
def test_install(way, tmp_path):
    source, programs = tmp_path / "source", tmp_path / "venv" / "bin"
    call("git", "clone", "--quiet", ROOT, source, cwd=tmp_path)
    call(sys.executable, "-m", "venv", programs.parent, cwd=tmp_path)
    target = {"checkout": source, "git": f"git+{source.as_uri()}"}.get(way)
    if way == "wheel":
        call(programs / "pip", "wheel", "--no-deps", "-w", "dist", source, cwd=tmp_path)
        (target,) = (tmp_path / "dist").glob("*.whl")
    call(programs / "pip", "install", target, cwd=tmp_path)
    shutil.rmtree(source)

    flags = "--cond=full", "--lambda=20", "--epochs=1", "--hidden=16", "--out=run"
    call(programs / "acvae", "train", *flags, cwd=tmp_path)
    # An untrained decoder scores about -784 ln 2 = -543.
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["elbo"] > -300
    assert "ELBO" in call(programs / "acvae", "evaluate", "pretrained", cwd=tmp_path)
    assert "runs in" in call(programs / "acvae", "sweep", "wang", "--list", cwd=tmp_path)
    assert "wang-" in call(programs / "python", "-m", "parity", "list", cwd=tmp_path)
    assert list(programs.parent.rglob("_vendor/chainer-7.8.1.dist-info/**/LICENSE"))
    shutil.rmtree(programs.parent)


def test_the_build_hook_where_pip_installs_for_the_user(tmp_path):
    call("git", "clone", "--quiet", ROOT, source := tmp_path / "source", cwd=tmp_path)
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", source, cwd=tmp_path, PIP_USER="1")
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    for wanted in "_vendor/chainer/__init__.py", "layers.cu", "functions.cuh", "curves.csv":
        assert any(name.endswith(wanted) for name in names), wanted


def test_uv_sync_though_the_cuda_extras_conflict(tmp_path):
    uv = shutil.which("uv") or pytest.skip("uv is not installed")
    call("git", "clone", "--quiet", ROOT, source := tmp_path / "source", cwd=tmp_path)
    call(uv, "sync", "--python", sys.executable, cwd=source)
    verdict = call(source / ".venv/bin/acvae", "verify", "portable", "--epochs=1", cwd=tmp_path)
    assert "identical" in verdict
    shutil.rmtree(source)
