"""A seed means what it meant in the release, and every method reaches the release's bits.

These tests use only commands and the public API, so that no move of our code changes them.
"""

import csv
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import parity

ROOT = Path(__file__).parents[2]
RELEASED = json.loads((ROOT / "tests/stored/bits-1.json").read_text())
SEEDS = json.loads((ROOT / "tests/stored/seeds-1.json").read_text())

PUBLISHED_KERNELS = "Linux x86_64, NumPy 2.4.6 with X86_V3, OpenBLAS 0.3.31.188.0 with Haswell"
AS_PUBLISHED = {
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENBLAS_NUM_THREADS": "1",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
SAY_KERNELS = """
import platform, numpy, threadpoolctl
simd = " ".join(numpy.show_config(mode="dicts")["SIMD Extensions"].get("found", []))
blas = next(iter(threadpoolctl.threadpool_info()), {})
print(f"{platform.system()} {platform.machine()}, NumPy {numpy.__version__} with {simd}, "
      f"OpenBLAS {blas.get('version')} with {blas.get('architecture')}")
"""


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    env = os.environ | AS_PUBLISHED | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def published_kernels():
    if (here := python("-c", SAY_KERNELS).strip()) != PUBLISHED_KERNELS:
        pytest.skip(
            f"the bits are those of {PUBLISHED_KERNELS}; this processor and BLAS give {here}"
        )


@pytest.fixture(scope="module", params=["fused", pytest.param("stock", marks=pytest.mark.slow)])
def measured(request, published_kernels, digits):
    return json.loads(python(Path(__file__).with_name("measure.py"), request.param, digits))


@pytest.mark.parametrize("run", RELEASED)
def test_weights_log_and_codes(measured, run):
    assert measured[run] == RELEASED[run]


@pytest.mark.slow
def test_a_whole_published_run(published_kernels, tmp_path):
    wanted = {"data": "german", "method": "vib", "nuisance": "", "seed": "0"}
    rows = csv.DictReader((ROOT / "docs/results/runs.csv").read_text().splitlines())
    (row,) = (row for row in rows if wanted.items() <= row.items())
    flags = "--data=german", "--method=vib", "--threads=1", "--device=cpu", f"--out={tmp_path}"
    python(ROOT / "train.py", *flags)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["weights_sha256"] == row["weights_sha256"]


def drawn(settings, folder):
    """Hashes of the initial weights, the batches and the noise of two epochs of German."""
    options = "data=german", "hidden=3", "latent=2", "batch_size=300", *settings.split()
    python("-m", "parity", "export", folder, "--steps=6", "--config", *options)
    (path,) = folder.glob("*.h5")
    digests = {}
    for name, array in sorted(parity.load_case(path).inputs.items()):
        first, rest = name.split("/", 1)
        purpose = "/".join(name.split("/")[:2]) if first == "weight" else rest
        digests.setdefault(purpose, hashlib.sha256()).update(np.ascontiguousarray(array).data)
    return {purpose: digest.hexdigest()[:16] for purpose, digest in digests.items()}


@pytest.mark.parametrize("settings", SEEDS)
@pytest.mark.slow
def test_a_seed_gives_the_same_weights_batches_and_noise_on_any_machine(settings, tmp_path):
    assert drawn(settings, tmp_path) == SEEDS[settings]
