"""NumPy 2.3 changed the order of long sums. A table's arrays must not follow it."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

from chainer_acvae import data
from chainer_acvae.data.prepare import moments
from chainer_acvae.sweeps.grid import Job
from chainer_acvae.sweeps.sweep import refuse_changed_data
from chainer_acvae.training.folder import RunFolder

STORED = Path(__file__).parents[1] / "stored"
# Portable runs of commit bbba3f4 on `write_table`'s rows. Their arrays differ.
OLD, NEW = (STORED / f"long-table-numpy-{version}" for version in ("2.0", "2.4"))


def write_table(path):
    rows = (f"{1700000000 + i * i * 7919 % 999983 / 1000:.3f},{'ab'[i % 2]}" for i in range(12_000))
    path.write_text("\n".join(["time,site", *rows]) + "\n")
    return path


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "times.csv")


@pytest.fixture(params=[OLD, NEW], ids=["numpy-2.0", "numpy-2.4"])
def run(request, acvae, table, tmp_path):
    config = RunFolder(request.param).read_manifest().config.replace(data=table)
    run = shutil.copytree(request.param, tmp_path / Job(config, audit=False).name)
    acvae("train", "--resume", "--data", table, "--out", run)
    return run


def test_a_new_run_has_the_same_arrays_under_every_numpy(table):
    old, new = (RunFolder(folder).read_manifest() for folder in (OLD, NEW))
    arrays = data.load(new.config.replace(data=table)).sha256()
    assert arrays == new.data_sha256 != old.data_sha256


def test_a_stored_run_reopens_with_its_own_arrays(acvae, run):
    stored = json.loads((run / "metrics.json").read_text())
    assert json.loads(acvae("evaluate", run, "--json")).items() <= stored.items()
    refuse_changed_data([Job(RunFolder(run).read_manifest().config, audit=False)], run.parent)
    acvae("train", "--resume", "--epochs=2", "--out", run)
    assert "identical weights and metrics in 2 of 2" in acvae("verify", run)


def test_a_real_change_is_still_refused(refused, run, table):
    table.write_text(table.read_text().replace("1700000000.000", "1700000000.001"))
    assert "have changed" in refused("train", "--resume", "--epochs=2", "--out", run)


def pairwise(x):
    """NumPy 2.3's order, one addition at a time."""
    if len(x) > 128:
        half = len(x) // 2 - len(x) // 2 % 8
        return pairwise(x[:half]) + pairwise(x[half:])
    whole, lanes = len(x) - len(x) % 8, x[:8]
    for i in range(8, whole):
        lanes[i % 8] += x[i]
    while len(lanes) > 1:
        lanes = [a + b for a, b in zip(lanes[::2], lanes[1::2], strict=True)]
    for value in x[whole:]:
        lanes[0] += value
    return lanes[0]


@pytest.mark.parametrize("rows", [1000, 8192, 8193, 20_011, 40_000])
def test_the_order_of_the_sums(rows):
    x = np.random.default_rng(rows).normal(size=rows) * 1e6
    mean = pairwise(x.tolist()) / rows
    assert math.isclose(mean, math.fsum(x) / rows)
    variance = pairwise(((x - mean) * (x - mean)).tolist()) / rows
    assert moments.mean_and_variance(x) == (mean, variance)
