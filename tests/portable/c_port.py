"""Builds parity/ports/portable.c, as it is or with a mistake."""

import shutil
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "parity/ports/portable.c"
STRICT = "-std=c99", "-pedantic", "-ffp-contract=off"
FAST = "-Wall", "-Werror", "-O3", "-march=native", "-fno-math-errno"


def build(folder, mistake=None, main=None, flags=FAST):
    """`mistake` is a piece of the source and what replaces it; `main`, a file that includes it."""
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    source = SOURCE.read_text()
    if mistake:
        assert source.count(mistake[0]) == 1, mistake[0]
        source = source.replace(*mistake)
    (copy := folder / SOURCE.name).write_text(source)
    command = ["cc", *STRICT, *flags, f"-I{folder}", main or copy, "-o", folder / "port", "-lm"]
    subprocess.run(command, check=True)
    return folder / "port"
