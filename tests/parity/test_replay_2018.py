"""Chainer 4.0.0 on Python 3.6 computes the same model."""

import os
import subprocess

import pytest

from parity.cases.files import VECTORS
from parity.checking.survey import survey


@pytest.mark.slow
def test_the_2018_stack_passes_every_case(tmp_path):
    python = os.environ.get("ACVAE_PYTHON_2018")
    if not python:
        pytest.skip("ACVAE_PYTHON_2018 names no Python 3.6 with Chainer 4; see docs/oracle.md")
    command = [python, VECTORS.parent / "replay_2018.py", VECTORS, tmp_path / "answers"]
    replay = subprocess.run(command, capture_output=True, text=True)
    assert replay.returncode == 0, replay.stderr
    assert "Chainer 4.0.0, NumPy 1.14." in replay.stdout
    result = survey(tmp_path / "answers", [], VECTORS)
    assert result.verdict == "pass", str(result)
