"""The commands on Windows' Python under Wine, and on a newer C library than ours."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from chainer_acvae.engines.kernels.numpy_exp import exp_of_ties
from tests.released.test_bits import published_kernels  # noqa: F401
from tests.test_verify import exp_ties

ROOT = Path(__file__).parents[1]
PLATFORMS = {"WINDOWS": "Windows AMD64", "GLIBC": "Linux x86_64 glibc 2.41"}

pytestmark = [pytest.mark.slow, pytest.mark.systems]


@pytest.fixture(params=PLATFORMS)
def system(request):
    return request.param


@pytest.fixture
def there(system, tmp_path):
    """Runs an acvae command that must succeed, and gives what it printed."""
    if (variable := f"ACVAE_PYTHON_{system}") not in os.environ:
        pytest.skip(f"{variable} names no Python; .ci/run shows how to make it")

    def run(*arguments):
        command = [os.environ[variable], "-m", "chainer_acvae.cli", *map(str, arguments)]
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
        # Under Wine, Python starts only if its three standard streams are pipes or a terminal.
        done = subprocess.run(command, input="", capture_output=True, errors="replace", **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.usefixtures("published_kernels")
def test_the_shipped_model_verifies(there, system):
    printed = there("verify", "pretrained", "--epochs=3")
    assert f"is {PLATFORMS[system]}" in printed  # in the process that trains, too
    assert "Result: identical weights" in printed and "in 3 of 100" in printed


@pytest.mark.usefixtures("published_kernels", "there")
def test_we_know_how_that_system_rounds_exp(system):
    x = exp_ties()
    code = "import numpy as n; print(n.exp(n.frombuffer(bytes.fromhex(input()), 'f4')).data.hex())"
    command = [os.environ[f"ACVAE_PYTHON_{system}"], "-c", code]
    theirs = subprocess.run(command, input=x.data.hex(), capture_output=True, text=True).stdout
    assert theirs.strip() == exp_of_ties(x, fused=system == "WINDOWS").data.hex()


def test_the_shipped_portable_run_verifies_to_the_last_digit(there):
    printed = there("verify", "portable", "--epochs=3", "--threads=1")
    assert "identical weights and metrics in 3 of 100" in printed


def test_a_resumed_run_and_a_sweep_reach_the_same_bits(there, system, small, digits, tmp_path):
    there("train", *small, "--lambda=2", "--epochs=1", "--out=resumed")
    there("train", "--resume", "--epochs=2", "--out=resumed")
    grid = f'data = "{digits}"\nhidden = 16\nlatent = 3\nepochs = 2\nlambda = [0, 2]'
    (tmp_path / "grid.toml").write_text(grid)
    there("sweep", "grid.toml", "--workers=2", "--device=cpu", "--out=swept")
    uncensored, censored = sorted(tmp_path.glob("swept/*/log.jsonl"), key=lambda p: len(str(p)))
    assert uncensored.read_text() != censored.read_text()
    assert censored.read_text() == (tmp_path / "resumed/log.jsonl").read_text()
    recorded = json.loads(censored.with_name("config.json").read_text())["environment"]
    assert recorded["platform"].strip() == PLATFORMS[system]
