"""What users stored with a released version still opens. Never write tests/stored again."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from chainer_acvae.experiments.results import read_table, write_table

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=sorted(STORED.glob("run-*")), ids=lambda path: path.name)
def run(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


def test_the_model_gives_its_stored_metrics(acvae, run):
    stored = json.loads((run / "metrics.json").read_text())
    again = json.loads(acvae("evaluate", run, "--json"))
    assert again.pop("weights_sha256") == stored["weights_sha256"]
    assert again == pytest.approx({name: stored[name] for name in again}, rel=1e-5, abs=1e-6)


def test_the_snapshot_goes_on(acvae, run):
    first = (run / "log.jsonl").read_text()
    acvae("train", "--resume", "--epochs=2", "--out", run)
    log = (run / "log.jsonl").read_text()
    assert log.startswith(first) and log.count("\n") == 2


@pytest.mark.parametrize("table", sorted(STORED.glob("runs-*.csv")), ids=lambda path: path.name)
def test_a_table_of_runs_keeps_every_cell(table, tmp_path):
    def filled_cells(path):
        rows = csv.DictReader(path.read_text().splitlines())
        return [{column: cell for column, cell in row.items() if cell} for row in rows]

    write_table(tmp_path / "runs.csv", read_table(table))
    assert filled_cells(tmp_path / "runs.csv") == filled_cells(table)
