"""parity/paper.py, the paper in one file, is tied to train.py by the weights' hash."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from parity import paper

ROOT = Path(__file__).parents[1]
LINE = r"ELBO (\S+)  adversary (\S+)%  weights (\w+)"


@pytest.fixture
def both(acvae, mnist, monkeypatch, capsys, tmp_path):
    """What each says of two epochs on the first 300 images."""
    few = type(mnist)(mnist.schema, mnist.train[:300], mnist.test[:250])
    arrays = {
        name: [rows.x, np.eye(10, dtype="float32")[rows.s[:, 0].astype(int)]]
        for name, rows in (("train", few.train), ("t10k", few.test))
    }
    monkeypatch.setattr("chainer_acvae.data.load", lambda *arguments: few)
    monkeypatch.setattr(paper, "read_mnist", arrays.__getitem__)

    def run(*flags):
        monkeypatch.setattr(sys, "argv", ["paper.py", *flags, "--epochs=2"])
        paper.main()
        printed = re.findall(LINE, capsys.readouterr().out)
        acvae("train", *flags, "--epochs=2", "--threads=1", "--out", tmp_path)
        return printed, map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())

    return run


@pytest.mark.parametrize(
    "flags",
    ["--cond=full --lambda=20", "--cond=partial --gamma=2 --seed=3", "--cond=basic --lambda=0.3"],
)
def test_it_gives_the_weights_and_scores_of_train_py(both, flags):
    for (elbo, accuracy, sha256), record in zip(*both(*flags.split(), "--device=cpu"), strict=True):
        assert sha256 == record["weights_sha256"]
        assert float(elbo) == pytest.approx(record["elbo"], abs=0.006)
        assert float(accuracy) == pytest.approx(100 * record["adversary_accuracy"])


@pytest.mark.gpu
def test_it_runs_on_a_gpu(both, gpu):
    for (elbo, _, _), record in zip(*both("--lambda=20", f"--device={gpu}"), strict=True):
        assert float(elbo) == pytest.approx(record["elbo"], rel=1e-3)


@pytest.mark.slow
def test_a_whole_epoch_from_the_command_line(tmp_path):
    flags = "--cond=full", "--lambda=20", "--epochs=1", "--device=cpu"
    printed = subprocess.check_output([sys.executable, ROOT / "parity" / "paper.py", *flags])
    subprocess.run([sys.executable, ROOT / "train.py", *flags, "--out", tmp_path], check=True)
    assert json.loads((tmp_path / "metrics.json").read_text())["weights_sha256"] in printed.decode()


def test_it_stays_short():
    assert len((ROOT / "parity" / "paper.py").read_text(encoding="utf-8").splitlines()) <= 150
