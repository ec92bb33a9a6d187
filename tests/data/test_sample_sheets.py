"""Features in one file and their samples' descriptions in another, either way round."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest

import chainer_acvae
from chainer_acvae import AcvaeError
from chainer_acvae import data as datasets
from chainer_acvae.core import Config

MEASURED = ["height", "visits", "weight"]


@pytest.fixture
def people(people):
    weight = np.random.default_rng(1).normal(70, 9, 60).round(1)
    return people.assign(id="P" + people.id, weight=weight)


@pytest.fixture
def sheet(people):
    return people[["smoker", "id", "site", "income"]].sample(frac=1, random_state=0)


@pytest.fixture
def features(people):
    return people[["id", *MEASURED]]


@pytest.fixture
def genes(features):
    return features.set_index("id").T.rename_axis(columns=None)


@pytest.fixture
def join(load, saved, sheet):
    def join(content, name="features.csv", described=sheet, **settings):
        return load(content, name, samples=saved(described, "sheet.csv"), ignore=(), **settings)

    return join


@pytest.fixture
def is_clean(people, load):
    def is_clean(dataset, rows=people, **settings):
        clean = load(rows[["id", *MEASURED, "site", "income"]], **settings)
        return (dataset.schema, dataset.sha256()) == (clean.schema, clean.sha256())

    return is_clean


def numbered(frame):
    return frame.assign(id=frame.id.str[1:].astype(int) + 1)


LAYOUTS = {
    "one name": lambda f, s: (f, s),
    "two names": lambda f, s: (f, s.rename(columns={"id": "Sample"})),
    "last column": lambda f, s: (f[[*MEASURED, "id"]], s.rename(columns={"id": "x"})),
    "last, under any name": lambda f, s: (f[[*MEASURED, "id"]].rename(columns={"id": "scan"}), s),
    "row names": lambda f, s: (t.set_index("id").to_csv(index_label="") for t in (f, s)),
    "row numbers too": lambda f, s: (f.to_csv(), s.reset_index(drop=True).to_csv()),
    "numbers beside row numbers": lambda f, s: (
        numbered(f).to_csv(),
        numbered(s).rename(columns={"id": "n"}).set_axis(range(1, 61)).to_csv(),
    ),
    "semicolons": lambda f, s: (f.to_csv(sep=";", decimal=",", index=False), s),
    "a row twice": lambda f, s: (f, pd.concat([s, s[:3]])),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sheet_in_another_order_gives_the_clean_arrays(features, sheet, join, is_clean, layout):
    table, described = LAYOUTS[layout](features, sheet)
    assert is_clean(join(table, described=described))


MATRICES = {
    "tabs": lambda g: g.to_csv(sep="\t", index_label="gene"),
    "write.csv": lambda g: g.to_csv(quoting=csv.QUOTE_NONNUMERIC),
    "write.table": lambda g: g.to_csv(sep=" ", quoting=csv.QUOTE_NONNUMERIC, index_label=False),
    "decimal commas": lambda g: g.to_csv(sep=";", decimal=","),
    "row numbers": lambda g: g.reset_index().to_csv(),
    "gct": lambda g: "#1.2\n3\t60\n" + g.assign(about="some gene")[["about", *g]].to_csv(sep="\t"),
}


@pytest.mark.parametrize("form", MATRICES)
def test_samples_in_columns_give_the_clean_arrays(genes, join, is_clean, form):
    assert is_clean(join(MATRICES[form](genes), samples_in_columns=True))


def test_parquet_keeps_its_names_in_the_index(genes, join, is_clean):
    assert is_clean(join(genes, "genes.parquet", samples_in_columns=True))
    assert is_clean(join(genes.T, "features.parquet"))


def test_a_transposed_table_may_hold_its_own_labels(people, load, is_clean):
    table = people.set_index("id")[["site", "income", *MEASURED]].T.to_csv()
    assert is_clean(load(table, ignore=(), samples_in_columns=True))
    with pytest.raises(AcvaeError, match="--samples-in-columns"):
        load(table, ignore=())


def test_a_row_of_totals_is_pointed_out(genes, join):
    totalled = pd.concat([genes, genes.sum().to_frame("Total").T])
    for table, expected in (genes, False), (totalled, True):
        notes = join(table.to_csv(), samples_in_columns=True).notes
        assert any("'Total'" in note for note in notes) == expected


def test_rows_without_a_partner_are_named(people, features, sheet, join, is_clean):
    found = join(features.drop(index=[4, 5]), described=sheet.drop(index=9))
    assert is_clean(found, people.drop(index=[4, 5, 9]))
    (lacks_sheet,) = [note for note in found.notes if note.startswith("Warning")]
    assert "sheet.csv" in lacks_sheet and "P009" in lacks_sheet
    (lacks_features,) = [note for note in found.notes if "P004" in note]
    assert "features.csv" in lacks_features and "P005" in lacks_features


def test_a_subjects_row_serves_all_of_its_visits(people, join, is_clean):
    visits = pd.concat([people, people.assign(height=people.height + 1)])
    assert is_clean(join(visits[["id", *MEASURED]], split_by="id"), visits, split_by="id")


def test_the_sheet_has_its_own_decimal_mark(people, features, join):
    described = people[["id", "income"]].assign(site=np.arange(60) + 0.5)
    found = join(features, described=described.to_csv(sep=";", decimal=",", index=False))
    column = found.schema.nuisance
    values = np.r_[found.train.s[:, 0], found.test.s[:, 0]] * column.scale + column.mean
    np.testing.assert_allclose(np.sort(values), np.arange(60) + 0.5, atol=1e-4)


def test_what_cannot_be_joined_says_why(features, sheet, genes, join, load, tmp_path):
    with pytest.raises(AcvaeError, match="'site'.*--samples[ .]"):
        load(features)
    for attempt in (load, join):
        with pytest.raises(AcvaeError, match="--samples-in-columns"):
            attempt(genes.to_csv())
    with pytest.raises(AcvaeError, match="'id'.*XP000"):
        join(features.assign(id="X" + features.id))
    with pytest.raises(AcvaeError, match="sheet.csv.*identifiers"):  # and not by position
        join(features[MEASURED].to_csv(), described=sheet.reset_index(drop=True).to_csv())
    with pytest.raises(AcvaeError, match="sheet.csv.*P007"):
        join(features, described=pd.concat([sheet, sheet.loc[[7]].assign(site="moon")]))
    with pytest.raises(AcvaeError, match="features.csv.* height"):
        join(pd.concat([genes, genes[:1]]).to_csv(), samples_in_columns=True)
    np.savez(tmp_path / "a.npz", x=np.ones((60, 2)), s=np.arange(60) % 2)
    for data in ("adult", tmp_path / "a.npz"):
        with pytest.raises(AcvaeError, match="--samples "):
            datasets.load(Config(data=data, samples="sheet.csv"))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("P.{}", "P-{}"), ("p{}", "P{}"), ("X{}", "{}"), ("{:04}", "{}")]
)
def test_identifiers_that_are_spelt_otherwise_are_shown_in_a_pair(
    features, sheet, join, ours, theirs
):
    features, sheet = numbered(features), numbered(sheet)
    pair = f"'{ours.format(1)}'.*'{theirs.format(1)}'"
    with pytest.raises(AcvaeError, match=pair):
        join(
            features.assign(id=features.id.map(ours.format)),
            described=sheet.assign(id=sheet.id.map(theirs.format)),
        )


def test_the_advice_on_a_geo_series_matrix_works(genes, join, is_clean):
    table = genes.rename_axis("ID_REF").to_csv(sep="\t", quoting=csv.QUOTE_NONNUMERIC)
    titles = "\t".join(["!Sample_title", *genes])
    text = f"!Series_title\tA\n\n{titles}\n!series_matrix_table_begin\n{table}"
    with pytest.raises(AcvaeError, match="GEO.*'!'"):
        join(text + "!series_matrix_table_end\n", samples_in_columns=True)
    rest = "".join(line for line in text.splitlines(True) if not line.startswith("!"))
    assert is_clean(join(rest, samples_in_columns=True))


@pytest.fixture
def study(acvae, genes, sheet, saved, small, tmp_path):
    matrix, described, run = saved(genes.to_csv()), saved(sheet, "sheet.csv"), tmp_path / "a" / "r"
    reading = "--samples", described, "--samples-in-columns", "--nuisance=site"
    acvae("train", "--data", matrix, *reading, *small, "--out", run)
    return matrix, described, run


@pytest.mark.slow
def test_audits_and_reports_take_both_files(acvae, hasty, study, tmp_path):
    matrix, described, run = study
    reading = "--samples", described, "--samples-in-columns", "--nuisance=site"
    assert "12 to test on" in acvae("audit", matrix, *reading, "--quick")
    acvae("audit", run, "--test-data", matrix, "--quick")
    assert "on 60 fresh rows" in (run / "audit-people" / "audit.txt").read_text("utf-8")
    for source in (run.parent, tmp_path / "report"):
        acvae("report", source, "--out", tmp_path / "report")
    assert pd.read_csv(tmp_path / "report" / "runs.csv")["samples_in_columns"].tolist() == [True]


@pytest.mark.usefixtures("one_noise")
def test_a_run_remembers_both_files(acvae, refused, people, sheet, saved, study, tmp_path):
    matrix, described, run = study
    assert json.loads((run / "config.json").read_text())["format_version"] == 6
    expected = chainer_acvae.load(run).encode(people)
    later = saved(people[["id", *MEASURED]], "later.csv")
    other_sheet = saved(sheet.to_csv(sep="\t"), "other.tsv")
    for source in ([matrix], [later], [later, "--samples", other_sheet]):
        acvae("encode", run, *source, "-o", tmp_path / "z.npz", "--keep=income")
        with np.load(tmp_path / "z.npz") as written:
            np.testing.assert_array_equal(written["z"], expected)
            assert list(written["income"]) == list(people.income)
    assert str(described) in refused("encode", run, matrix, "-o", described)

    moved = shutil.move(described, tmp_path / "moved.csv")
    assert "--samples" in refused("evaluate", run)
    acvae("encode", run, saved(people, "whole.csv"), "-o", tmp_path / "z.npz")
    acvae("train", "--resume", "--out", run, "--samples", moved)
    assert "identical" in acvae("verify", run)


def test_samples_in_columns_need_their_names(join, genes):
    with pytest.raises(AcvaeError, match="features.csv.* header"):
        join(genes.to_csv(header=False, index=False), samples_in_columns=True)
