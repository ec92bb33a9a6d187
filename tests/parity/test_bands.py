"""The bands of whole runs, and the command that judges a port's curves."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from chainer_acvae.inference.model import PRETRAINED
from parity import cli
from parity.whole_run import bands

RUNS = pd.read_csv(bands.RUNS)


def one_run(weight):
    return RUNS.query("`lambda` == @weight and seed == 1").drop(columns=["lambda", "seed"])


@pytest.fixture
def judge(tmp_path, capsys):
    def run(content, weight=20):
        text = content if isinstance(content, str) else content.to_csv(index=False)
        (tmp_path / "port.csv").write_text(text, "utf-8")
        status = cli.main(["curves", str(tmp_path / "port.csv"), f"--lambda={weight}"])
        return status, "".join(capsys.readouterr())

    return run


def test_a_band_is_students_prediction_interval(capsys):
    for seeds, quantile in bands.STUDENT.items():
        assert quantile == pytest.approx(stats.t.isf(0.0005, seeds - 1), rel=1e-3)
    assert cli.main(["bands", "--lambda=20"]) == 0
    last = capsys.readouterr().out.splitlines()[-1].split(",")
    elbo = RUNS.query("`lambda` == 20 and epoch == 100")["elbo"]
    spread = elbo.std() * np.sqrt(1 + 1 / len(elbo))
    expected = stats.t.interval(0.999, len(elbo) - 1, elbo.mean(), spread)
    np.testing.assert_allclose([float(edge) for edge in last[1:3]], expected, rtol=1e-3)


def test_the_published_curves_are_the_portable_engines():
    log = [
        json.loads(line) for line in (PRETRAINED / "portable/log.jsonl").read_text().splitlines()
    ]
    for metric, runs in bands.published(20).items():
        np.testing.assert_allclose(runs[0], [record[metric] for record in log], atol=1e-4)


def test_the_shipped_run_on_chainers_arithmetic_passes():
    assert bands.check_curves(PRETRAINED / "log.jsonl", 20)


def test_a_table_as_people_save_it_and_one_that_stops_early(judge):
    run = one_run(20)
    saved = "\ufeff" + run[::-1].rename(columns=str.upper).to_csv(sep=";", lineterminator="\r\n")
    assert judge(saved) == judge(run) and judge(run)[0] == 0
    assert judge(run[["epoch", "elbo"]][:7])[1].startswith("PASS curves: elbo in 7 epochs")


def test_a_run_that_censors_nothing_fails_at_lambda_20(judge):
    status, text = judge(one_run(0))
    assert status == 1 and "adversary_accuracy is 0." in text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run.assign(epoch=run["epoch"] - 1), "number its epochs from 1"),
        (lambda run: run.assign(elbo=-run["elbo"]), "give minus the loss"),
        (lambda run: run.assign(adversary_accuracy=14.0), "not percent"),
        (lambda run: run.assign(kl=""), "lacks a number for kl"),
        (lambda run: run.drop(columns="epoch"), "needs rows with epoch"),
        (lambda run: "", "cannot read"),
    ],
)
def test_an_ambiguous_table_gets_one_line(judge, change, message):
    status, text = judge(change(one_run(20)))
    assert status == 2 and message in text and text.count("\n") == 1
