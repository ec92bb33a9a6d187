"""The verdicts follow the rules, and the published page follows the published table."""

import csv
import json
import shutil
from pathlib import Path

import matplotlib.image
import pytest

from chainer_acvae import cli, methods
from chainer_acvae.reporting import own_runs, page
from chainer_acvae.reporting.claims import GERMAN_BY_SEX, moyer_claims, wang_claims
from chainer_acvae.reporting.results import (
    AUDIT,
    Result,
    collect,
    matching,
    read_table,
    write_table,
)

PUBLISHED = Path(__file__).parents[1] / "docs" / "results"


def result(figures, **options):
    return Result(methods.configure(**options), figures, {"weights_sha256": "0" * 64})


def claim(results, words):
    (found,) = (c for c in (*wang_claims(results), *moyer_claims(results)) if words in c.claim)
    return found


def test_the_published_page_is_what_the_published_table_gives():
    expected = page.render(read_table(PUBLISHED / "runs.csv"))
    assert (PUBLISHED / "reproduction.md").read_text(encoding="utf-8") == expected


def test_no_runs_no_verdicts():
    assert {c.verdict for c in (*wang_claims([]), *moyer_claims([]))} == {"not run"}


@pytest.mark.parametrize(
    ("accuracies", "verdict"),
    [([0.721], "holds"), ([0.720], "fails"), ([0.70, 0.80], "holds"), ([0.79], "fails")],
)
def test_a_baseline_holds_within_three_points_of_the_mean(accuracies, verdict):
    runs = [result({"adversary_accuracy": a}, seed=seed) for seed, a in enumerate(accuracies)]
    assert claim(runs, "accuracy, full").verdict == verdict


def test_the_spread_is_the_sample_deviation():
    runs = [result({"adversary_accuracy": a}, seed=seed) for seed, a in enumerate([0.7, 0.75, 0.8])]
    assert claim(runs, "accuracy, full").ours == "75.0% ± 5.0% (3 seeds)"


@pytest.mark.parametrize("change", [{"epochs": 99}, {"hidden": 50}, {"validation": True}, {"k": 2}])
def test_another_experiment_is_no_evidence(change):
    runs = [result({"adversary_accuracy": 0.751}, **change)]
    assert claim(runs, "accuracy, full").verdict == "not run"


@pytest.mark.parametrize(("partial", "verdict"), [(0.8, "holds"), (0.7, "fails")])
def test_order_of_baselines(partial, verdict):
    accuracies = {"basic": 0.9, "partial": partial, "full": 0.75}
    runs = [result({"adversary_accuracy": a}, cond=cond) for cond, a in accuracies.items()]
    assert claim(runs, "Conditioning lowers").verdict == verdict


@pytest.mark.parametrize(
    ("basic", "by_kl", "verdict"), [(-107, -104, "holds"), (-106, -102, "fails")]
)
def test_elbo_claims(basic, by_kl, verdict):
    runs = [
        result({"elbo": -100}),
        result({"elbo": -103}, lambda_=20),
        result({"elbo": by_kl}, gamma=8),
        result({"elbo": -100}, cond="basic"),
        result({"elbo": basic}, cond="basic", lambda_=100),
    ]
    assert claim(runs, "KL censoring: full").verdict == verdict
    assert claim(runs, "costs far more").verdict == verdict
    assert claim(runs[1:], "costs far more").verdict == "not run"


def test_chance_and_moyers_margins():
    runs = [
        result({"adversary_accuracy": 0.199}, lambda_=20),
        result({"adversary_accuracy": 0.2}, gamma=8),
        result({"prediction_accuracy": 0.844 - 0.03}, method="vib", data="adult"),
        result({"prediction_accuracy": 0.710 - 0.03}, method="vib", data="german"),
    ]
    cells = "full, λ", "full, γ", "Adult, `vib`: prediction", "German, `vib`: prediction"
    assert [claim(runs, words).verdict for words in cells] == ["holds", "fails", "fails", "holds"]


def test_german_by_sex_is_judged_apart_and_changes_no_verdict():
    runs = [result({"paper3_accuracy": 0.698}, method="vib", data="german", nuisance="sex")]
    judged = [c.claim for c in moyer_claims(runs, GERMAN_BY_SEX) if c.verdict == "holds"]
    assert judged == ["German by sex, `vib`: adversary accuracy"]
    assert "0 hold, 0 fail" in page.render(runs)


def test_an_audits_figures_reach_their_columns(acvae, tmp_path):
    acvae("train", "--data=german", "--method=vib", "--epochs=3", "--threads=1", "--out", tmp_path)
    sha256 = json.loads((tmp_path / "metrics.json").read_text())["weights_sha256"]
    found = [
        {"codes": codes, "protocol": protocol, "depth": depth, "accuracy": accuracy}
        for codes, protocol, depth, accuracy in [
            ("sampled", "paper", 3, 0.1),
            ("mean", "paper", 3, 0.2),
            ("mean", "paper", 2, 0.3),
            ("mean", "strict", 3, 0.5),
            ("mean", "strict", None, 0.4),
        ]
    ]
    audit = {"format_version": 1, "weights_sha256": sha256, "majority_share": 0.6}
    (tmp_path / "audit.json").write_text(json.dumps(audit | {"predictor": None, "results": found}))
    (run,) = collect([tmp_path])
    assert {name: run.figures[name] for name in AUDIT if name in run.figures} == {
        "majority_share": 0.6,
        "paper3_accuracy": 0.1,
        "paper3_mean_accuracy": 0.2,
        "mean_accuracy": 0.5,
        "adversaries": 0,
    }


def test_the_table_keeps_every_value_and_text_stays_text(tmp_path):
    runs = [
        result(
            {"elbo": -0.1 - 0.2},
            data="/a,b.csv",
            nuisance="=1+1",
            target="007",
            ignore=["'x"],
            threads=2,
        )
    ]
    write_table(tmp_path / "runs.csv", runs)
    assert read_table(tmp_path / "runs.csv") == runs
    with (tmp_path / "runs.csv").open() as file:
        assert next(csv.DictReader(file))["nuisance"] == "'=1+1"


@pytest.mark.slow
def test_a_report_on_the_users_own_runs_shows_those(acvae, small, tmp_path):
    for weight in 0, 3:
        acvae("train", *small, "--epochs=1", "--lambda", weight, "--out", tmp_path / str(weight))
    acvae("report", tmp_path)
    report, metrics = tmp_path / "report", json.loads((tmp_path / "3/metrics.json").read_text())
    assert sorted(path.name for path in report.iterdir()) == ["runs.csv", "runs.md", "runs.png"]
    assert f"| lambda=3 | 1 | {metrics['elbo']:.3f} |" in (report / "runs.md").read_text("utf-8")
    labels = read_table(report / "runs.csv")[0].labels
    assert labels["weights_sha256"] == metrics["weights_sha256"]
    assert labels["data_sha256"] in (tmp_path / "3/config.json").read_text()


@pytest.mark.slow
def test_a_report_on_the_papers_runs_draws_their_figures(acvae, tmp_path):
    write_table(tmp_path / "runs.csv", matching(read_table(PUBLISHED / "runs.csv"), lambda_=20))
    acvae("report", tmp_path)
    assert "3 of the" in (tmp_path / "report" / "reproduction.md").read_text(encoding="utf-8")
    pictures = list((tmp_path / "report").glob("*.png"))
    assert len(pictures) == 7 and all(matplotlib.image.imread(p).std() > 0 for p in pictures)


@pytest.mark.parametrize("name", ["runs.csv", "reproduction.md"])
def test_a_report_replaces_no_file_that_it_did_not_write(refused, tmp_path, name):
    (tmp_path / name).write_text("day,km\n")
    assert "would be lost" in refused("report", PUBLISHED, "--out", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["day,km\n"]


@pytest.fixture(scope="module")
def finished(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    assert cli.main(["train", *small, "--epochs=1", f"--out={out}"]) == 0
    return out


def edited_copy(run, folder, **changes):
    """A change to None removes the entry."""
    record = json.loads((run / "log.jsonl").read_text()) | changes
    record = {name: value for name, value in record.items() if value is not None}
    (shutil.copytree(run, folder) / "log.jsonl").write_text(json.dumps(record) + "\n")


@pytest.mark.slow
def test_two_runs_of_the_same_settings_are_both_kept(acvae, finished, tmp_path):
    edited_copy(finished, tmp_path / "a", elbo=-1.0)
    edited_copy(finished, tmp_path / "b", elbo=-2.0, weights_sha256="b" * 64)
    edited_copy(finished, tmp_path / "c", elbo=-1.0)
    same_settings, same_weights = acvae("report", tmp_path).splitlines()[:2]
    assert f"{tmp_path / 'a'} and {tmp_path / 'b'}" in same_settings
    assert f"{tmp_path / 'a'} and {tmp_path / 'c'}" in same_weights
    assert [run.figures["elbo"] for run in read_table(tmp_path / "report/runs.csv")] == [-1, -2]
    text = (tmp_path / "report/runs.md").read_text("utf-8")
    assert "| 1 | -1.000 |" in text and "| 1 | -2.000 |" in text


@pytest.mark.slow
def test_a_repeat_of_a_papers_run_is_listed_and_not_counted(acvae, tmp_path, monkeypatch):
    monkeypatch.setattr("chainer_acvae.reporting.pictures.draw_all", lambda runs: ())
    first = result({"elbo": -100.0, "adversary_accuracy": 0.75})
    again = Result(first.config, {"elbo": -7.0, "adversary_accuracy": 0.5}, {"weights_sha256": "1"})
    write_table(tmp_path / "runs.csv", [first, again])
    acvae("report", tmp_path)
    assert "75.0% (1 seed)" in (tmp_path / "report/reproduction.md").read_text("utf-8")
    assert "-7.000" in (tmp_path / "report/runs.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"weights_sha256": None}, {"weights_sha256": 3}, {"kl": "x"}])
def test_a_damaged_log_is_named(refused, finished, tmp_path, change):
    edited_copy(finished, tmp_path / "run", **change)
    assert str(tmp_path / "run/log.jsonl") in refused("report", tmp_path)
    if "kl" not in change:
        assert "weights_sha256" in refused("verify", tmp_path / "run")


def test_a_sweep_over_lambda_gives_a_curve_for_each_conditioning():
    runs = []
    for shift, cond in enumerate(["full", "partial", "basic"]):
        for weight in 20, 0, 5:
            for seed in 0, 1:
                figures = {"elbo": -100 * shift - weight - 2 * seed, "adversary_accuracy": weight}
                figures["mutual_information"] = 2 * weight
                runs.append(result(figures, cond=cond, lambda_=weight, seed=seed, epochs=2))
    accuracy, information = own_runs.draw(runs).axes
    assert "mutual information" in information.get_xlabel()
    for axes, x in (accuracy, [0, 5, 20]), (information, [0, 10, 40]):
        curves = [line for line in axes.lines if len(line.get_xdata()) > 1]
        assert [list(line.get_xdata()) for line in curves] == [x] * 3
        assert {line.get_marker(): list(line.get_ydata()) for line in curves} == {
            "o": [-1, -6, -21],
            "^": [-101, -106, -121],
            "s": [-201, -206, -221],
        }


def test_a_repeat_on_other_data_is_named_and_drawn_apart(tmp_path):
    runs = []
    for n in 0, 1:
        figures = {"elbo": -11.5681 + 6e-4 * n, "mutual_information": -0.0232319 + 4.3e-6 * n}
        labels = {"weights_sha256": str(n), "data_sha256": str(n)}
        runs.append(Result(methods.configure(), figures | {"adversary_accuracy": 0.4}, labels))
    write_table(tmp_path / "runs.csv", runs)
    collect([tmp_path], (said := []).append)
    assert "other data" in said[0]
    (figure := own_runs.draw(runs)).draw_without_rendering()
    axes = figure.axes[1]
    assert [line.get_marker() for line in axes.lines] == ["o", "+", "o"]
    assert not figure.axes[0].yaxis.get_offset_text().get_text()
    boxes = [label.get_window_extent().padded(4) for label in axes.get_xticklabels()]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_nothing_to_report(refused, tmp_path):
    assert "no finished run" in refused("report", tmp_path)
    (tmp_path / "runs.csv").write_text("a,b\n1,2\n")
    assert "not a table as acvae report writes it" in refused("report", tmp_path)


def test_the_shipped_model_is_the_published_run(acvae):
    runs = matching(read_table(PUBLISHED / "runs.csv"), lambda_=20)
    (published,) = (run for run in runs if run.config.seed == 0)
    metrics = json.loads(acvae("evaluate", "pretrained", "--json"))
    assert metrics["weights_sha256"] == published.labels["weights_sha256"]
    assert metrics["elbo"] == pytest.approx(published.figures["elbo"], rel=1e-6)
