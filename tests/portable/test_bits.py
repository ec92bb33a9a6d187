"""One set of bits, whatever computes them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from chainer_acvae import methods
from chainer_acvae.data import Dataset
from chainer_acvae.reporting.recorded import find
from tests.small_runs import assert_same_bits, made_up, trained

ROOT = Path(__file__).parents[2]
STORED = json.loads((ROOT / "tests/stored/portable-1.json").read_text())
WIDTHS = {
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
    "no-fma": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}


def measured(digits, *settings, python=sys.executable, **variables):
    command = [python, ROOT / "tests/released/measure.py", "portable", digits, *settings]
    inherited = os.environ.get("PYTHONPATH") if python == sys.executable else None
    search = os.pathsep.join(filter(None, [str(ROOT), inherited]))
    env = os.environ | variables | {"PYTHONPATH": search}
    done = subprocess.run(command, env=env, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_weights_log_and_codes_of_every_method(digits, device):
    assert measured(digits, f'device="{device}"', "threads=3") == STORED


@pytest.mark.slow
@pytest.mark.parametrize("width", WIDTHS)
def test_other_vector_widths(digits, width):
    import llvmlite.binding

    if width == "avx2" and not llvmlite.binding.get_host_cpu_features().get("avx2"):
        pytest.skip("this processor lacks AVX2")
    assert measured(digits, **WIDTHS[width]) == STORED


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "LOWEST",
        *(pytest.param(n, marks=pytest.mark.systems) for n in ("ARM64", "WINDOWS", "GLIBC")),
    ],
)
def test_the_oldest_libraries_and_other_systems(digits, name):
    if (variable := f"ACVAE_PYTHON_{name}") not in os.environ:
        pytest.skip(f"{variable} names no Python; .ci/run shows how to make it")
    assert measured(digits, "threads=2", python=os.environ[variable]) == STORED


@pytest.mark.parametrize("threads", [2, 7])
def test_threads_change_nothing_at_the_papers_size(mnist, threads):
    dataset = Dataset(mnist.schema, mnist.train[:3050], mnist.test[:300])
    paper = {"hidden": 500, "latent": 20, "batch_size": 100, "lambda_": 20, "epochs": 1}
    assert_same_bits(
        *(trained(dataset, engine="portable", threads=n, **paper) for n in (1, threads))
    )


@pytest.mark.gpu
@pytest.mark.parametrize("method", list(methods.METHODS))
@pytest.mark.parametrize(("k", "batch_size"), [(1, 10), (3, 22)])
def test_a_gpu_has_the_cpus_bits_for_every_kind_of_column(gpu, method, k, batch_size):
    options = {"method": method, "lambda_": 2, "k": 1 if method == "xie" else k, "epochs": 2}
    options |= {"engine": "portable", "batch_size": batch_size}
    assert_same_bits(*(trained(made_up("float32"), device=d, **options) for d in ("cpu", gpu)))


def test_the_readme_gives_the_shipped_hash():
    assert find("portable", None).log[100]["weights_sha256"] in (ROOT / "README.md").read_text()
