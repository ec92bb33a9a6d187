"""What R, pandas, Excel and MATLAB save gives the clean file's arrays."""

import csv
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.io

from chainer_acvae import AcvaeError
from chainer_acvae import data as datasets
from chainer_acvae.core.config import Config
from chainer_acvae.data.readers import table


def same(first, second):
    return (first.schema, first.sha256()) == (second.schema, second.sha256())


def as_r(people, separator, corner):
    """write.csv has an empty name over the row names, and write.table none."""
    named = people.set_axis([str(n + 1) for n in range(len(people))])
    return named.to_csv(sep=separator, quoting=csv.QUOTE_NONNUMERIC, index_label=corner and "")


FORMS = {
    "write.csv": lambda people: as_r(people, ",", True),
    "write.table": lambda people: as_r(people, " ", False),
    "write.table, tabs": lambda people: as_r(people, "\t", False),
    "write.table, bare": lambda people: people.to_csv(sep="\t", index_label=False),
    "pandas": lambda people: people.to_csv(),
    "pandas, twice": lambda people: people.reset_index(names="Unnamed: 0").to_csv(),
    "spaces": lambda people: people.to_csv(sep=" ", index=False),
    "aligned": lambda people: people.to_string(index=False),
    "a column twice": lambda people: people[[*people, "height"]].to_csv(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_text(people, load, form):
    assert same(load(FORMS[form](people), "people.trn"), load(people))


def test_quoted_spaces_and_commas_are_not_separators(people, load):
    people["colour"] = "light, " + people["colour"]
    assert same(load(as_r(people, " ", False), "people.txt"), load(people))


def test_a_short_row_among_spaces_is_refused(people, load):
    people.loc[7, "height"] = None
    with pytest.raises(AcvaeError, match="row 9: .* 6 "):
        load(people.to_csv(sep=" ", index=False))


def test_two_columns_of_one_name_that_differ_are_refused(people, load):
    with pytest.raises(AcvaeError, match="two.*'height'"):
        load(people.rename(columns={"visits": "height"}))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding(people, load, encoding):
    people["site"] = people["site"].replace("north", "Malmö")
    content = people.to_csv(index=False).encode(encoding)
    with pytest.raises(AcvaeError, match="--encoding"):
        load(content)
    assert same(load(content, encoding=encoding), load(people))


def test_no_header(people, load):
    rows = people.to_csv(index=False, header=False)
    with pytest.raises(AcvaeError, match="--columns"):
        load(rows)
    names = ",".join(people)
    assert same(load(rows, columns=names), load(people))
    assert same(load(people, columns=names), load(people)), "a later file may have the header"
    starred = load(rows, columns="id,x*,site,income").schema.features
    assert [column.name for column in starred] == ["x0", "x1", "x2", "x3"]
    with pytest.raises(AcvaeError, match="--columns.* 2 .* 7"):
        load(rows, columns="site,income")


@pytest.mark.usefixtures("one_noise")
def test_a_model_reads_later_files_as_it_read_the_first(acvae, people, saved, small, tmp_path):
    people.loc[3, "height"], people["colour"] = -9999, people["colour"] + "é"
    path = saved(people.to_csv(index=False, header=False).encode("cp1252"))
    reading = "--encoding=cp1252", "--na-values=-9999", "--columns", ",".join(people)
    acvae(
        "train",
        "--data",
        path,
        "--nuisance=site",
        "--ignore=id",
        *reading,
        *small,
        "--out",
        tmp_path,
    )
    assert "(height 1)" in acvae("encode", tmp_path, path, "-o", tmp_path / "a.csv")
    acvae("encode", tmp_path, saved(people, "b.txt"), "--encoding=utf-8", "-o", tmp_path / "b.csv")
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()


def test_a_workbook(people, load, tmp_path):
    people.loc[3, "height"], people.loc[:9, "colour"] = None, "None"
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        people.to_excel(book, sheet_name="People", startrow=2)
        people[:5].to_excel(book, sheet_name="Notes")
    found = load((tmp_path / "book.xlsx").read_bytes(), "people.xlsx")
    assert same(found, load(people)) and "'People'" in found.notes[0]
    with pytest.raises(AcvaeError, match="people.xlsx.*Excel"):
        load(b"PK not a workbook", "people.xlsx")


def test_a_cover_sheet_is_named_as_the_cause(people, load, tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"Exported": ["on Monday"]}).to_excel(book, sheet_name="Cover", index=False)
        people.to_excel(book, sheet_name="People")
    with pytest.raises(AcvaeError, match="first sheet.*'site'"):
        load((tmp_path / "book.xlsx").read_bytes(), "people.xlsx")


@pytest.fixture
def signals():
    rng = np.random.default_rng(0)
    return {"x": rng.random((30, 2, 4)), "s": np.array(["left", "up"] * 15), "y": np.arange(30) % 3}


def arrays(folder, content, **settings):
    np.savez(folder / "a.npz", **content)
    return datasets.load(Config(data=folder / "a.npz", **settings))


@pytest.mark.parametrize("labels", [str, object], ids=["characters", "cells"])
def test_matlab(signals, tmp_path, labels):
    content = signals | {
        "s": signals["s"].astype(labels),
        "y": signals["y"] * 1.0,
        "about": {"hz": 9},
    }
    scipy.io.savemat(tmp_path / "a.mat", content, do_compression=True)
    assert same(datasets.load(Config(data=tmp_path / "a.mat")), arrays(tmp_path, signals))


def test_an_array_that_is_not_used_does_not_matter(signals, tmp_path):
    clean = arrays(tmp_path, signals)
    extra = {"meta": np.zeros(30, [("a", "i4")]), "phase": np.ones(30, complex), "hz": 9}
    assert same(arrays(tmp_path, signals | extra), clean)
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("README.txt", "Signals")
    assert same(datasets.load(Config(data=tmp_path / "a.npz")), clean)
    with pytest.raises(AcvaeError, match="phase.*complex"):
        datasets.load(Config(data=tmp_path / "a.npz", nuisance="phase"))


def test_signals_between_0_and_1_need_not_be_images(signals, tmp_path):
    assert "--kind 'x*=gaussian'" in arrays(tmp_path, signals).notes[-1]
    found = arrays(tmp_path, signals, kinds="x*=gaussian")
    assert found.schema.image_shape is None and found.schema.layouts.x.sizes == (("gaussian", 8),)
    np.testing.assert_allclose(found.train.x.std(axis=0), 1, rtol=1e-5)


@pytest.mark.parametrize("name", ["wide.csv", "wide.parquet"])
@pytest.mark.parametrize("remembered", [0, 10**9])
def test_columns_parsed_in_groups_or_twice_give_the_same(
    people, load, monkeypatch, name, remembered
):
    rng = np.random.default_rng(0)
    more = {f"g{n}": rng.normal(size=60).round(2) for n in range(6)}
    more |= {f"n{n}": rng.integers(n + 2, size=60) for n in range(3)}
    wide = people.assign(**more, dose=["0.50", "1.50"] * 30, code=["01", "02", "03"] * 20)
    wide.loc[5, "g1"] = None
    settings = {"kinds": "dose=categorical", "missing": "fill"}
    monkeypatch.setattr(table, "rows_at_once", lambda columns: 25)
    together = load(wide, name, **settings)
    monkeypatch.setattr(table, "CELLS_REMEMBERED", remembered)
    monkeypatch.setattr("chainer_acvae.data.readers.chunk.COLUMNS_AT_ONCE", 1)
    found = load(wide, name, **settings)
    assert same(found, together) and found.notes == together.notes


def test_a_table_is_read_once(people, saved):
    people["subject"], people.loc[3, "height"], passes = np.arange(60) // 3, None, set()
    config = Config(data=saved(people.drop(columns="id")), nuisance="site", split_by="subject")
    datasets.load(config, lambda file, number, rows: passes.add(number))
    assert passes == {1}


def test_labels_keep_their_spelling_where_a_block_holds_numbers_alone(people, load, monkeypatch):
    monkeypatch.setattr(table, "rows_at_once", lambda columns: 25)
    doses = ["0.50"] * 30 + ["0.50", "low", "high"] * 10
    assert load(people.assign(dose=doses)).schema.features[-1].categories == ("0.50", "high", "low")


def test_progress_is_shown_while_a_file_is_read(acvae, people, saved, small, tmp_path, monkeypatch):
    monkeypatch.setattr("chainer_acvae.cli.console.FIRST_WORD_SECONDS", 1e-9)
    flags = "--data", saved(people), "--nuisance=site", "--ignore=id", "--out", tmp_path / "run"
    assert "people.csv: pass 1, row 60" in acvae("train", *flags, *small)
