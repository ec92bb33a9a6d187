"""Checks a real GPU, and prints a report to send us: python -m tests.gpu.report"""

import subprocess
import sys
import time

from chainer_acvae import AcvaeError, methods
from chainer_acvae.training import environment

CHECKS = {
    # The oracle's tests have none for a GPU, and are skipped as a whole without PyTorch.
    "The GPU tests": "pytest -m gpu --ignore tests/parity --no-skips -q --tb=short",
    "The CPU's hash, and the time for 100 epochs": "chainer_acvae.cli verify portable --device 0",
    "The step": "benchmarks.step --device 0 --threads 1",
}
LAST_LINES = 40


def describe():
    try:
        config = environment.resolve(methods.configure(device="0"))
    except AcvaeError as error:
        sys.exit(f"error: {error}")
    print(*(f"- {key}: {value}" for key, value in environment.describe(config).items()), sep="\n")


def main():
    print("# GPU report\n", flush=True)
    # Apart, since a context here would lock the checks out of a GPU in exclusive-process mode.
    if subprocess.run(
        [sys.executable, "-c", f"import {__spec__.name} as r; r.describe()"]
    ).returncode:
        return 2
    failed = False
    for title, command in CHECKS.items():
        print(f"\n## {title}\n\n```\n$ python -m {command}", flush=True)
        began, pipes = time.monotonic(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run([sys.executable, "-m", *command.split()], text=True, **pipes)
        print(*done.stdout.splitlines()[-LAST_LINES:], "```", sep="\n")
        print(f"{'FAILED' if done.returncode else 'Passed'} in {time.monotonic() - began:.0f} s.")
        failed |= bool(done.returncode)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
