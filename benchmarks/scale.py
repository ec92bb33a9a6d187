"""Time and peak memory of training for one epoch and encoding.

python benchmarks/scale.py [--rows 100000 1000000] [--columns 100] [--formats csv parquet]
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from chainer_acvae.data import output

CELLS_AT_ONCE = 20_000_000
ACVAE = "import sys; from chainer_acvae.cli import main; sys.exit(main())"


def made_up_parts(rows: int, columns: int) -> Iterator[output.Part]:
    """Numbers, ten columns of categories, and the nuisance."""
    rng = np.random.default_rng(0)
    labels = np.array([f"level{n}" for n in range(8)])
    step = min(10_000, CELLS_AT_ONCE // columns)
    for start in range(0, rows, step):
        size = min(step, rows - start)
        site = rng.integers(4, size=size)
        numbers = rng.standard_normal((size, columns - 11)) + site[:, None]
        categories = labels[rng.integers(len(labels), size=(size, 10))]
        yield {"number": numbers.astype("float32"), "category": categories, "site": site}


def write_table(path: Path, rows: int, columns: int) -> None:
    output.write(path, made_up_parts(rows, columns))


def cost(*arguments: object) -> tuple[float, int]:
    """The CPU seconds and the peak resident bytes of one command, as Linux counts them."""
    command = [sys.executable, "-c", ACVAE, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"acvae {arguments[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--columns", type=int, nargs="+", default=[100])
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet"])
    arguments = parser.parse_args()
    print("| Format | Size | Command | CPU s | ns per cell | Peak MB | Peak / float32 size |")
    print("| --- " * 7 + "|")
    for suffix in arguments.formats:
        for rows, columns in itertools.product(arguments.rows, arguments.columns):
            with tempfile.TemporaryDirectory() as folder:
                table, run = Path(folder, f"table.{suffix}"), Path(folder, "run")
                # Elsewhere, since a command's peak memory starts at its parent's size.
                with ProcessPoolExecutor(1) as writer:
                    writer.submit(write_table, table, rows, columns).result()
                settings = ["--nuisance", "site", "--epochs", 1, "--device", "cpu", "--threads", 1]
                settings += ["--method", "censored"]
                for command in (
                    ["train", "--data", table, "--out", run, *settings],
                    ["encode", run, table, "-o", Path(folder, f"codes.{suffix}")],
                ):
                    seconds, peak = cost(*command)
                    print(
                        f"| {suffix} | {rows:,} × {columns:,} | {command[0]} | {seconds:.1f} | "
                        f"{1e9 * seconds / rows / columns:.0f} | {peak / 1e6:.0f} | "
                        f"{peak / (4 * columns * rows):.2f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
