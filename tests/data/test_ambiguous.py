"""Data that can be read in two ways stop a new run, and each flag that is offered settles them."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import chainer_acvae
from chainer_acvae import AcvaeError, InvariantEncoder
from chainer_acvae.training import run as running

CASES = {
    "code": lambda p: p.assign(height=p.height.mask(p.index == 3, -9999)),
    "codes": lambda p: p.assign(
        height=p.height.mask(p.index == 3, -9999), visits=p.visits.mask(p.index == 5, -9999)
    ),
    "numbered groups": lambda p: p.assign(site=np.arange(60) // 2),
    "identifiers": lambda p: p.assign(pupil_id=np.arange(60) % 55 * 7),
    "dates": lambda p: p.assign(day=[f"2021-03-{n % 9 + 1:02}" for n in range(60)]),
    "units": lambda p: p.assign(visits=p.visits.map("{} mg/dL".format)),
    "subjects": lambda p: p.assign(id=np.arange(60) // 3),
}


@pytest.fixture
def train(saved, small):
    def command(table, out, *flags):
        roles = "--nuisance=site", "--ignore=id", "--lambda=1", "--cond=partial"
        return "train", "--data", saved(table), *roles, *small, "--epochs=1", "--out", out, *flags

    return command


@pytest.mark.parametrize("case", CASES)
def test_each_offered_flag_settles_it(acvae, refused, people, train, tmp_path, monkeypatch, case):
    monkeypatch.setattr("chainer_acvae.figures.run.draw_run", lambda *_: [])
    table = CASES[case](people)
    error = refused(*train(table, tmp_path / "none"))
    one_flag = r"--[\w-]+(?:[= ]'[^']+'|=[-\d]*| \w+)"
    offered = re.findall(rf"{one_flag}(?: {one_flag})*", error)
    assert offered and not (tmp_path / "none").exists()
    for number, flags in enumerate(offered):
        acvae(*train(table, tmp_path / str(number), *shlex.split(flags)))


def test_a_code_can_be_missing_in_one_column_and_real_in_another(people, load):
    dataset = load(CASES["codes"](people), na_values=-9999, not_missing={"visits": -9999})
    assert len(dataset.train) + len(dataset.test) == 59


def test_filling_that_would_mark_a_group(acvae, refused, people, train, tmp_path):
    table = people.assign(height=people.height.mask(people.site == "south"))
    error = refused(*train(table, tmp_path / "run", "--missing=fill"))
    assert all(words in error for words in ("south", "--ignore", "--kind 'height=gaussian'"))
    acvae(*train(table, tmp_path / "run", "--missing=fill", "--kind=height=gaussian"))
    acvae("encode", tmp_path / "run", tmp_path / "people.csv", "-o", tmp_path / "z.csv")


def test_dropped_rows_would_mark_a_group_too_since_encoding_fills_them(refused, tmp_path):
    rng, site = np.random.default_rng(0), np.resize(["north", "south"], 400)
    table = pd.DataFrame(rng.normal(size=(400, 2)), columns=["height", "weight"]).assign(site=site)
    table["height"] = table.height.mask((site == "south") & (rng.random(400) < 0.7))
    table.to_csv(file := tmp_path / "t.csv", index=False)
    error = refused("train", "--data", file, "--nuisance=site", "--out", tmp_path / "run")
    assert all(words in error for words in ("height", "south", "--ignore"))


def test_later_rows_whose_gaps_or_codes_no_audit_has_met(people, trained):
    model = chainer_acvae.load(trained())
    for rows in people, people[people.site == "south"]:
        with pytest.raises(AcvaeError, match="height.*south"):
            model.encode(rows.assign(height=rows.height.mask(rows.site == "south")))
    with pytest.raises(AcvaeError, match="height.*-9999.* row 4"):
        model.encode(CASES["code"](people))


def test_a_blank_nuisance_is_not_guessed(people, trained):
    people.loc[3, "site"] = None
    with pytest.raises(AcvaeError, match="row 4: 'site'.* cond='partial'"):
        chainer_acvae.load(trained(cond="full")).encode(people)
    assert len(chainer_acvae.load(trained(method="vib")).encode(people)) == 60


def test_a_stored_run_goes_on_as_it_began(acvae, people, train, tmp_path, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(running, "refuse_ambiguous", lambda notes: None)
        acvae(*train(CASES["code"](people), tmp_path / "run"))
    assert "-9999" in acvae("train", "--resume", "--epochs=2", "--out", tmp_path / "run")
    assert "identical" in acvae("verify", tmp_path / "run")


def test_an_estimator_and_a_search_stop_too(refused, people, saved, tmp_path):
    table = CASES["code"](people).drop(columns="id")
    with pytest.raises(AcvaeError, match="na_values='-9999'.* not_missing={'height': '-9999'}"):
        InvariantEncoder(nuisance="site").fit(table)
    flags = "--data", saved(table), "--nuisance=site", "--max-leak=0.6", "--out", tmp_path / "out"
    assert "--na-values=-9999" in refused("tune", *flags)
