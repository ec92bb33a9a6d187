"""Time and peak memory of training for one epoch and encoding, on tables of 100 columns.

python benchmarks/scale.py [--rows 100000 1000000] [--formats csv parquet]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from chainer_acvae.data import output

COLUMNS = 100  # 89 of numbers, 10 of categories, and the nuisance
ROWS_AT_ONCE = 10_000
ACVAE = "import sys; from chainer_acvae.cli import main; sys.exit(main())"


def made_up_parts(rows: int) -> Iterator[output.Part]:
    rng = np.random.default_rng(0)
    labels = np.array([f"level{n}" for n in range(8)])
    for start in range(0, rows, ROWS_AT_ONCE):
        size = min(ROWS_AT_ONCE, rows - start)
        site = rng.integers(4, size=size)
        numbers = rng.standard_normal((size, COLUMNS - 11)) + site[:, None]
        categories = labels[rng.integers(len(labels), size=(size, 10))]
        yield {"number": numbers.astype("float32"), "category": categories, "site": site}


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
    parser.add_argument("--formats", nargs="+", default=["csv", "parquet"])
    arguments = parser.parse_args()
    print("| Format | Rows | Command | CPU s | µs per row | Peak MB | Peak / float32 size |")
    print("| --- " * 7 + "|")
    for suffix in arguments.formats:
        for rows in arguments.rows:
            with tempfile.TemporaryDirectory() as folder:
                table, run = Path(folder, f"table.{suffix}"), Path(folder, "run")
                output.write(table, made_up_parts(rows))
                settings = ["--nuisance", "site", "--epochs", 1, "--device", "cpu", "--threads", 1]
                for command in (
                    ["train", "--data", table, "--out", run, *settings],
                    ["encode", run, table, "-o", Path(folder, f"codes.{suffix}")],
                ):
                    seconds, peak = cost(*command)
                    print(
                        f"| {suffix} | {rows:,} | {command[0]} | {seconds:.1f} | "
                        f"{1e6 * seconds / rows:.0f} | {peak / 1e6:.0f} | "
                        f"{peak / (4 * COLUMNS * rows):.2f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
