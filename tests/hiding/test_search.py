"""Whole searches, cut down to the one trial that only predicts, and run in this process."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import chainer_acvae
from chainer_acvae import cli
from chainer_acvae.auditing import quick
from chainer_acvae.auditing.adversaries import DENSITIES, PATIENT
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.sweeps import sweep, tuning
from chainer_acvae.sweeps.trials import write_trial
from chainer_acvae.tuning import plan, trial

pytestmark = pytest.mark.usefixtures("hasty")


def people(rows, seed=0):
    """The group shifts the one feature, whose rest decides the target."""
    rng = np.random.default_rng(seed)
    group, merit = rng.integers(2, size=rows), rng.standard_normal(rows)
    return pd.DataFrame({"x": merit + 2 * group, "group": group, "y": merit + 0.5 * group > 0.25})


@pytest.fixture
def tune(monkeypatch, tmp_path, capsys):
    """Gives the exit status and what was printed."""
    trials = plan.trials
    monkeypatch.setattr(plan, "trials", lambda *arguments: trials(*arguments)[-1:])
    monkeypatch.setattr(plan, "maps", lambda *arguments: ("none", "quantile"))
    monkeypatch.setattr(trial, "BLURS", (0.1,))
    monkeypatch.setattr("chainer_acvae.aligning.aligner.HEAD_STEPS", 100)
    monkeypatch.setattr(
        sweep, "run_in_process", lambda j, path: write_trial(j.config, j.maps, path)
    )
    people(1_000).to_csv(tmp_path / "rows.csv", index=False)
    people(1_000, 1).to_csv(tmp_path / "test.csv", index=False)

    def run(*flags, out="out"):
        files = f"--data={tmp_path / 'rows.csv'}", f"--test-data={tmp_path / 'test.csv'}"
        roles = "--nuisance=group", "--target=y", "--steps=150", f"--out={tmp_path / out}"
        return cli.main(["tune", *files, *roles, *flags]), "".join(capsys.readouterr())

    return run


def stored(path):
    return json.loads(path.read_text())


@pytest.mark.slow
def test_a_certified_search_ends_in_a_quantile_map_whose_bound_is_within_the_limit(tune, tmp_path):
    people(4_000).to_csv(tmp_path / "rows.csv", index=False)  # fewer give too rough an estimate
    status, printed = tune("--max-leak=0.66", "--certified")
    record, audit = (stored(tmp_path / "out" / name) for name in ("tune.json", "audit.json"))
    assert status == 0 and record["met"] and record["chosen"]["map"] == "quantile"
    assert audit["bound"]["auc"] <= 0.66 and "No adversary can exceed" in printed
    assert record["proven"] and "proven" in printed.splitlines()[-1]
    assert "at most" not in printed and "keep little else" in printed and "add up" in printed
    fresh, model = people(6_000, 2), chainer_acvae.load(tmp_path / "out")
    z, ones = model.encode(fresh)[:, 0], fresh.group == 1
    auc = stats.mannwhitneyu(z[ones], z[~ones]).statistic / ones.sum() / (~ones).sum()
    assert abs(auc - 0.5) < 0.1 and (model.predict(fresh) == fresh.y).mean() > 0.85
    plain, quantile = list(record["baselines"].values())[2:]
    assert quantile["leak"] < 0.6 < plain["leak"] and quantile["kept"] > 0.75


@pytest.mark.slow
def test_test_rows_change_no_choice_and_can_only_fail_the_search(tune, tmp_path, monkeypatch):
    attack, tried = quick.attack, set()
    monkeypatch.setattr(quick, "attack", lambda who, *rest: tried.add(who) or attack(who, *rest))
    monkeypatch.setattr(trial, "obstacle", lambda *arguments: "so that adversaries must judge")
    monkeypatch.setattr(
        "chainer_acvae.tuning.search.baselines", lambda d, *_: {"x": Pair(d.train.x, d.test.x)}
    )
    monkeypatch.setattr("chainer_acvae.auditing.whole.obstacle", lambda *arguments: "there is none")
    status, printed = tune("--max-leak=0.62")
    assert status == 0 and {PATIENT, DENSITIES, DENSITIES._replace(among="training")} <= tried
    assert "no adversary found more" in printed.splitlines()[-1] and "proven" not in printed
    other = people(1_000, 1)
    other.assign(x=other.x + 3 * other.group).to_csv(tmp_path / "test.csv", index=False)
    status, printed = tune("--max-leak=0.62", out="other")
    first, second = (stored(tmp_path / name / "tune.json") for name in ("out", "other"))
    assert first["candidates"] == second["candidates"] and first["chosen"] == second["chosen"]
    assert status == 1 and not second["met"] and "The limit is missed" in printed


@pytest.mark.slow
def test_a_trial_on_a_file_that_was_saved_over_is_not_kept(tune, tmp_path, monkeypatch):
    rows = tmp_path / "rows.csv"
    right, run = rows.read_bytes(), sweep.run_in_process

    def on_other_rows(job, path):
        people(1_000, 3).to_csv(rows, index=False)
        run(job, path)
        rows.write_bytes(right)

    monkeypatch.setattr(sweep, "run_in_process", on_other_rows)
    status, printed = tune("--max-leak=0.66")
    assert status == 2 and "changed during the search" in printed
    monkeypatch.setattr(sweep, "run_in_process", run)
    assert "1 to go" in tune("--max-leak=0.66")[1]
    (file,) = tmp_path.glob("out/trials/*/trial.json")
    file.write_text(json.dumps(stored(file) | {"data_sha256": "of a search that was killed"}))
    assert "1 to go" in tune("--max-leak=0.66")[1]


@pytest.mark.slow
@pytest.mark.parametrize("stopped_in", ["audit_model", "write_audit"])
def test_a_stopped_search_leaves_no_audit_of_another_model(tune, tmp_path, monkeypatch, stopped_in):
    def stop(*arguments):
        raise chainer_acvae.AcvaeError("stopped")

    out = tmp_path / "out"
    assert tune("--max-leak=0.66")[0] == 0
    before = {path: path.read_bytes() for path in (out / "model.h5", out / "audit.json")}
    monkeypatch.setattr(tuning, stopped_in, stop)
    assert tune("--max-leak=1")[0] == 2
    if stopped_in == "audit_model":
        assert all(path.read_bytes() == content for path, content in before.items())
    else:
        assert (out / "model.h5").read_bytes() != before[out / "model.h5"]
        assert not (out / "audit.json").exists() and "chosen" not in stored(out / "tune.json")
