"""Files that can be trained on, but probably do not mean what they say."""

import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import chainer_acvae
from chainer_acvae import AcvaeError, InvariantEncoder
from chainer_acvae import data as datasets
from chainer_acvae.core import Config, flag, in_python
from chainer_acvae.data.prepare.design import association


def warnings_of(dataset):
    return [note for note in dataset.notes if note.startswith("Warning")]


def test_ordinary_columns_raise_no_warning(people, load):
    rng = np.random.default_rng(1)
    more = {"age": rng.integers(18, 100, 60), "salary": rng.lognormal(10, 1, 60).round()}
    assert not warnings_of(load(people.assign(**more, mood=[-1, 0, 1] * 20, paid=[0, 1, 9] * 20)))


@pytest.mark.parametrize(
    ("column", "values", "told"),
    [
        ("height", {3: -9999, 8: -9999}, ["height", "--na-values=-9999"]),
        ("visits", {3: 99}, ["visits=99", "row 5"]),
        ("visits", {3: -1}, ["visits=-1"]),
        ("height", {58: 17312.5}, ["'height'", "17312.5", "row 60"]),
        ("pupil_ID", dict(enumerate([*range(5, 5900, 100), 5])), ["'pupil_ID'", "identifiers"]),
        ("code", {n: f"P{n % 55}" for n in range(60)}, ["'code'", "identifiers"]),
        ("Unnamed: 0", {n: n * 37 % 61 * 9 for n in range(60)}, ["--ignore 'Unnamed: 0'"]),
        ("day", {n: f"2021-03-{n % 9 + 1:02}" for n in range(60)}, ["--ignore day", "dates"]),
        ("day", {n: f"{n % 9 + 1}/3/21" for n in range(60)}, ["--ignore day", "dates"]),
        ("day", {n: f"{n % 9 + 1}-Mar-2021" for n in range(60)}, ["--ignore day", "dates"]),
        ("site", {n: n // 2 for n in range(60)}, ["--kind 'site=categorical'"]),
    ],
)
def test_a_doubtful_column(people, load, column, values, told):
    people[column] = list((people.get(column, pd.Series()).to_dict() | values).values())
    (warning,) = warnings_of(load(people))
    assert all(words in warning for words in told), warning


@pytest.mark.parametrize("name", ["people.csv", "people.parquet"])
def test_named_missing_values_give_the_twins_arrays(people, load, name):
    coded, twin = people.copy(), people.copy()
    for column, row, code in ("height", 3, -9999), ("visits", 5, -9999), ("colour", 7, "refused"):
        coded.loc[row, column], twin.loc[row, column] = code, None
    assert load(coded, name, na_values="-9999,refused").sha256() == load(twin, name).sha256()


def test_a_wild_value_in_a_test_file_or_a_later_one(people, load, saved, trained):
    later = people.copy()
    later.loc[4, "height"] = 173120
    (warning,) = warnings_of(load(people, test_data=saved(later, "later.csv")))
    assert all(name in warning for name in ("later.csv", "row 6", "'height'", "173120"))
    with pytest.warns(UserWarning, match="row 5: 'height'.*173120.*na_values"):
        chainer_acvae.load(trained()).encode(later)


def test_a_site_that_is_lost_with_its_incomplete_rows(
    acvae, refused, people, saved, small, tmp_path
):
    people.loc[people["site"] == "west", "height"] = None
    people.loc[people["site"] == "west", "colour"] = "pink"
    train = "train", "--data", (path := saved(people)), "--nuisance=site", "--ignore=id", *small
    error = refused(*train, "--out", tmp_path / "run")
    assert all(words in error for words in ("'site'", "west", "--missing fill", "--ignore"))
    path = saved(people.assign(site=["north", "south"] * 30))
    assert "pink" in acvae(*train, "--out", tmp_path / "run")
    printed = acvae("encode", tmp_path / "run", path, "-o", tmp_path / "z.csv")
    assert "pink" in printed and "60 rows" in printed
    saved(people[people["site"] != "north"])
    assert re.search("west.*--missing fill", refused(*train, "--out", tmp_path / "two"))


def test_a_constant_column_comes_back_and_a_new_count_is_explained(people, saved, tmp_path):
    table = people.drop(columns="id").assign(flat=2.5, gene=[0, 1] * 30)
    chainer_acvae.train(tmp_path, data=saved(table), nuisance="site", epochs=1, hidden=4)
    model = chainer_acvae.load(tmp_path)
    assert set(model.transfer(table, to="west")["flat"]) == {2.5}
    with pytest.warns(UserWarning, match="kinds={'gene': 'gaussian'}"):
        model.encode(table.assign(gene=2))


def test_scores_against_a_constant_nuisance_are_undefined(acvae, people, saved, small, tmp_path):
    table = people.drop(columns="id").assign(site=np.linspace(0, 1, 60))
    files = "--data", saved(table), "--test-data", saved(table.assign(site=0.3), "test.csv")
    printed = acvae("train", *files, "--nuisance=site", *small, "--out", tmp_path)
    assert "undefined" in printed and re.search("Warning: site", printed)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["adversary_r2"] is metrics["mutual_information"] is None
    assert "identical" in acvae("verify", tmp_path)


def test_each_interface_speaks_its_own_words(refused, people, saved, tmp_path):
    table = people.drop(columns="id").assign(site=np.arange(60) // 2)
    flags = "--data", saved(table), "--nuisance=site", "--target=income", "--method=vfae"
    assert "--kind 'site=categorical'" in refused("train", *flags, "--out", tmp_path)
    with pytest.raises(AcvaeError, match="kinds={'site': 'categorical'}"):
        chainer_acvae.train(tmp_path, data=saved(table), nuisance="site", epochs=1, hidden=4)
    with pytest.raises(AcvaeError, match="kinds={'sensitive_features': 'categorical'}"):
        InvariantEncoder(epochs=1).fit(table, sensitive_features=table["site"])
    with pytest.raises(AcvaeError, match="'id'.* from X"):
        InvariantEncoder().fit(people, sensitive_features=people["site"])


@pytest.mark.parametrize(
    ("setting", "typed", "argument"),
    [
        (["lambda_"], "--lambda", "lambda_"),
        (["missing", "fill"], "--missing fill", "missing='fill'"),
        (["resume", True], "--resume", "resume=True"),
        (["na_values", "<LOD"], "--na-values='<LOD'", "na_values='<LOD'"),
        (["split_by", "a $x"], "--split-by 'a $x'", "split_by='a $x'"),
        (["ignore", ["a", "-b"]], "--ignore a --ignore=-b", "ignore=['a', '-b']"),
        (["kinds", {"a": "gaussian"}], "--kind 'a=gaussian'", "kinds={'a': 'gaussian'}"),
    ],
)
def test_a_setting_is_worded_as_the_user_would_type_it(setting, typed, argument):
    with in_python():
        assert flag(*setting) == argument
    assert flag(*setting) == typed


def test_python_warns_of_no_note_for_the_words_in_it(people):
    x = people[["height"]].set_axis(["missing value --seed"], axis=1)
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*collapsed")
        fitted = InvariantEncoder(epochs=1).fit(x, sensitive_features=people.site)
    assert any("missing value --seed" in note for note in fitted.notes_)


@pytest.mark.parametrize("form", ["{} mg/dL", "{}kg", "{} kg/m2", "{}°C", "{} years", "¥{}"])
def test_numbers_with_a_unit(people, load, form):
    people["visits"] = people["visits"].map(form.format)
    (warning,) = warnings_of(load(people))
    assert "unit" in warning and "visits=categorical" in warning
    assert not warnings_of(load(people, kinds="visits=categorical"))


@pytest.mark.parametrize("form", ["site {}", "{}th", "{0}0-{0}9", "{} to 9", "T{}"])
def test_labels_with_a_number_are_no_amounts(people, load, form):
    assert not warnings_of(load(people.assign(visits=people["visits"].map(form.format))))


def test_groups_in_scientific_notation_are_no_amounts(people, load):
    assert not warnings_of(load(people.assign(site=[f"{n % 5}E+00" for n in range(60)])))


def test_a_column_that_one_site_did_not_measure(people, load):
    absent = people.assign(height=people.height.mask(people.site == "south"))
    (warning,) = warnings_of(load(absent, missing="fill"))
    assert all(name in warning for name in ("--ignore height", "'site'", "south"))
    anywhere = people.assign(height=people.height.mask(people.index % 2 == 0))
    assert not warnings_of(load(anywhere, missing="fill"))


def test_a_nuisance_that_fixes_the_target(people, load):
    sites, noise = people.site.map({"north": 0, "south": 5, "west": 9}), people.height / 100
    for columns in (
        {"income": people.site},
        {"income": people.site == "west"},
        {"income": sites + noise},
        {"income": people.site, "site": sites + noise},
        {"income": sites - noise, "site": sites + noise},
    ):
        (warning,) = warnings_of(load(people.assign(**columns)))
        assert all(name in warning for name in ("'site'", "'income'", "1.00"))
    pairs = [f"s{n // 2}" for n in range(60)]  # small groups often agree by chance
    assert not warnings_of(load(people.assign(site=pairs)))


def test_association_is_cramers_v_where_chance_is_slight():
    counts = np.array([[9000, 1000], [2000, 8000], [5000, 5000]])
    a, b = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape))
    expected = scipy.stats.contingency.association(counts)
    assert association(a, False, b, False) == pytest.approx(expected, abs=1e-4)
    assert association(a, False, b, True) == pytest.approx(expected, abs=1e-4)


def test_counts(people, load, tmp_path):
    rng, roles = np.random.default_rng(0), people[["id", "site", "income"]]
    reads = pd.DataFrame(rng.negative_binomial(1, 0.05, (60, 10))).add_prefix("gene")
    (warning,) = warnings_of(load(roles.join(reads)))
    assert "counts" in warning and "logarithms" in warning
    assert not warnings_of(load(roles.join(np.log1p(reads))))

    rare = np.c_[rng.poisson(1, (60, 9)), np.arange(60) % 7 == 0]
    (warning,) = warnings_of(load(roles.join(pd.DataFrame(rare).add_prefix("gene"))))
    assert "(gene9)" in warning and "--kind 'gene*=gaussian'" in warning
    np.savez(tmp_path / "a.npz", x=rare, s=np.arange(60) % 2)
    (warning,) = warnings_of(datasets.load(Config(data=tmp_path / "a.npz")))
    assert "--kind 'x*=gaussian'" in warning
    assert not warnings_of(datasets.load(Config(data=tmp_path / "a.npz", kinds="x*=gaussian")))
