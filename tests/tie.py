"""Runs the tests that tie the fast engines to stock Chainer and, if they pass, renews the digests.

    python -m tests.tie

The fast engines refuse edited code, so the tests run in a copy whose digests are renewed already.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from chainer_acvae.engines import tied

ROOT = Path(__file__).parents[1]
TESTS = [
    "tests/test_engines.py",
    "tests/portable/test_oracle.py",
    "tests/portable/test_replay.py",
    "tests/portable/test_bits.py",
]
# What a step runs on stock, and what stands in for that on the other engines.
PATTERNS = {
    "chainer_acvae": [
        "core/arrays.py",
        "nn/*.py",
        "methods/*.py",
        "engines/*.py",
        "engines/kernels/**/*.py",
        "engines/kernels/**/*.cu*",
        *(f"training/{name}.py" for name in ("batches", "loop", "replay", "updater")),
    ],
    "chainer": [
        *(f"{name}.py" for name in ("function_node", "link", "optimizer", "variable")),
        *(f"{name}/__init__.py" for name in ("functions", "links", "optimizers", "training")),
        "functions/activation/log_softmax.py",
        "functions/activation/relu.py",
        "functions/activation/softplus.py",
        "functions/activation/tanh.py",
        *(f"functions/array/{name}.py" for name in ("concat", "reshape", "split_axis", "tile")),
        "functions/connection/linear.py",
        "functions/loss/vae.py",
        *(f"functions/math/{name}.py" for name in ("average", "basic_math", "exponential")),
        *(f"functions/math/{name}.py" for name in ("identity", "matmul", "square", "sum")),
        "links/connection/linear.py",
        "optimizers/adam.py",
        "training/trainer.py",
        "training/updaters/standard_updater.py",
    ],
}
NOT_IN_A_STEP = {
    "chainer_acvae/methods/__init__.py",
    "chainer_acvae/nn/convolutional.py",
    "chainer_acvae/nn/fingerprint.py",
    "chainer_acvae/engines/perceptron.py",
    "chainer_acvae/engines/soap.py",
    "chainer_acvae/engines/kernels/silu.py",
}


def present_digests():
    files = {
        f"{package}/{path.relative_to(folder).as_posix()}"
        for package, folder in tied.PACKAGES.items()
        for pattern in PATTERNS[package]
        for path in folder.glob(pattern)
    }
    return {file: tied.digest(file) for file in sorted(files - NOT_IN_A_STEP)}


def main():
    record = json.dumps(present_digests(), indent=2) + "\n"
    with tempfile.TemporaryDirectory() as copy:
        for folder in "chainer_acvae", "parity", "tests":
            shutil.copytree(ROOT / folder, Path(copy, folder))
        for file in "pyproject.toml", "README.md":
            shutil.copy(ROOT / file, copy)
        Path(copy, tied.RECORD.relative_to(ROOT)).write_text(record)
        command = [sys.executable, "-m", "pytest", "-q", "-x", "-m", "not slow and not gpu", *TESTS]
        if subprocess.run(command, cwd=copy, env=os.environ | {"PYTHONPATH": copy}).returncode:
            sys.exit("The digests are not renewed, so the edited code runs on stock Chainer.")
    tied.RECORD.write_text(record)
    print(f"Renewed {tied.RECORD.relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
