"""Tables whose fault is named, with a cure that gives the clean twin's arrays."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import chainer_acvae
from chainer_acvae import AcvaeError, InvariantEncoder
from chainer_acvae import data as datasets
from chainer_acvae.core import Config
from chainer_acvae.data.readers import table


def written(frame, column, cells):
    values = frame[column].astype(object)
    values[list(cells)] = list(cells.values())
    return frame.assign(**{column: values})


def test_every_marker_of_a_limit_is_offered_at_once(people, load):
    marked = written(written(people, "height", {0: "<LOD", 9: "<0.5"}), "visits", {5: "ND"})
    with pytest.raises(AcvaeError, match="row 2: 'height'.*'<LOD'.* --na-values='<LOD,<0.5,ND'"):
        load(marked)
    twin = written(written(people, "height", {0: None, 9: None}), "visits", {5: None})
    assert load(marked, na_values="<LOD,<0.5,ND").sha256() == load(twin).sha256()


def test_a_limit_with_a_decimal_comma_is_one_marker(people, load):
    def saved_in_europe(frame):
        return frame.to_csv(sep=";", index=False).replace(".", ",")

    marked = written(people, "height", {0: "<0.5", 9: "ND"})  # and some visits are 5
    with pytest.raises(AcvaeError, match="--na-values='<0,5,ND'"):
        load(saved_in_europe(marked))
    twin = load(written(people, "height", {0: None, 9: None}))
    assert load(saved_in_europe(marked), na_values="<0,5,ND").sha256() == twin.sha256()
    with pytest.raises(AcvaeError, match="'<0,5'") as error:  # among points it would be two
        load(written(people, "height", {0: "<0,5"}))
    assert "--na-values" not in str(error.value)


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ("${:,}", "currency"),
        ("{} €", "currency"),
        ("₹{:,}", "currency"),
        ("USD {}", "currency"),
        ("Rs. {:,}", "currency"),
        ("{:,}", "thousands"),
        ("({:,})", "thousands"),
        ("({}.50)", "brackets"),
        ("{}.5-", "minus"),
        ("{},5", "decimal comma"),
        ("{}%", "per cent"),
    ],
)
def test_amounts_are_not_offered_as_labels(people, load, form, cause):
    with pytest.raises(AcvaeError, match=cause) as error:
        load(people.assign(height=[form.format(26_400 + 37 * n) for n in range(60)]))
    assert "categorical" not in str(error.value)


def test_a_region_called_na(people, load, monkeypatch):
    monkeypatch.setattr(table, "rows_at_once", lambda columns: 5)  # so some have nothing but NA
    people = written(people, "height", {3: "NA"}).sort_values("site")
    regions, twin = (people.replace({"north": n, "red": n}) for n in ("NA", "NAM"))
    assert "--not-missing" in " ".join(load(regions).notes)
    assert "--not-missing 'site=NA'" in " ".join(load(people.replace("north", "NA")).notes)
    assert load(regions, not_missing="site,colour=NA").sha256() == load(twin).sha256()
    assert "--not-missing" not in " ".join(load(twin).notes)
    for given, message in (
        ("site", "--not-missing.*'site'"),
        ("sight=NA", "'sight'.*--not-missing"),
    ):
        with pytest.raises(AcvaeError, match=message):
            load(regions, not_missing=given)


@pytest.mark.usefixtures("one_noise")
def test_a_model_remembers_that_na_is_a_region(people):
    x, regions = people[["height", "visits"]], people.site.replace("north", "NA")
    settings = {"epochs": 1, "random_state": 0, "method": "censored", "cond": "full"}
    twin = InvariantEncoder(**settings).fit(x, sensitive_features=regions.replace("NA", "NAM"))
    encoder = InvariantEncoder(**settings, not_missing={"sensitive_features": "NA"})
    model = encoder.fit(x, sensitive_features=regions).model_
    np.testing.assert_array_equal(z := model.encode(x, "NA"), twin.model_.encode(x, "NAM"))
    pd.testing.assert_frame_equal(model.decode(z, "NA"), twin.model_.decode(z, "NAM"))
    with pytest.raises(AcvaeError, match="'NA'.* not_missing"):
        twin.model_.encode(x, "NA")


@pytest.mark.parametrize(
    "lines",
    [
        [",cm,,,1/year,,"],
        ["-,[cm],-,-,[n],-,USD"],
        ["Your number?,How tall?,Colour?,Smoker?,How often?,Where?,Pay?", "a,b,c,d,e,f,g"],
    ],
)
@pytest.mark.usefixtures("one_noise")
def test_a_second_header_is_skipped_by_every_command(
    acvae, people, load, saved, trained, tmp_path, lines
):
    header, *rows = people.to_csv(index=False).splitlines()
    content, model = "\n".join([header, *lines, *rows]), trained(cond="full")
    assert (found := load(content)).sha256() == load(people).sha256()
    printed = acvae("encode", model, saved(content), "-o", tmp_path / "z.npz")
    assert "line 2" in found.notes[0]
    assert found.notes[0] in printed
    expected = chainer_acvae.load(model).encode(people)
    np.testing.assert_array_equal(np.load(tmp_path / "z.npz")["z"], expected)


def test_a_first_row_of_bad_numbers_is_no_header(refused, people, saved, trained, tmp_path):
    marked = written(written(people, "height", {0: "lost"}), "visits", {0: "lost"})
    for rows in (marked.drop(columns="id"), marked.assign(id="P" + marked.id)):
        path = saved(rows)
        assert "row 2" in refused("encode", trained(cond="full"), path, "-o", tmp_path / "z.csv")


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_all_empty_columns_are_named(people, load, missing):
    with pytest.raises(AcvaeError, match="--ignore a --ignore b --ignore c"):
        load(people.assign(a=None, b="NA", c=None), missing=missing)


@pytest.mark.parametrize(
    ("above", "below", "words"),
    [
        (",", "\t", "commas.* line 1 .*tabs"),
        ("\t", ",", "tabs.* line 1 .*commas"),
        (",", ";", "commas.* line 1 .*semicolons"),
        (",", " ", "commas.* line 1 .*spaces"),
        (" ", "\t", "spaces.* line 1 .*tabs"),
    ],
)
def test_a_header_with_its_own_separator(people, load, above, below, words):
    with pytest.raises(AcvaeError, match=words):
        load(above.join(people) + "\n" + people.to_csv(sep=below, header=False, index=False))


def test_sparse_and_single_cell_files_say_what_to_do(saved, tmp_path):
    market = "%%MatrixMarket matrix coordinate integer general\n3 3 1\n1 1 2\n"
    (tmp_path / "10x").mkdir()
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.eye(3, format="csr"))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["matrix/indptr"] = [0, 1]
    sparse = [saved(market, "10x/matrix.mtx"), saved(market, "a.txt"), tmp_path / "10x"]
    sparse.append(saved("1 3:0.5\n", "a.svm"))
    for path in (*sparse, tmp_path / "a.npz", tmp_path / "a.h5"):
        with pytest.raises(AcvaeError, match="sparse.*parquet"):
            datasets.load(Config(data=path))
    with pytest.raises(AcvaeError, match="a.h5ad.*AnnData"):
        datasets.load(Config(data=saved("cells", "a.h5ad")))


def test_a_sparse_x_among_arrays_is_named(tmp_path):
    arrays = {"x": scipy.sparse.eye(30, format="csr"), "s": np.arange(30) % 2}
    np.savez(tmp_path / "a.npz", **arrays)
    scipy.io.savemat(tmp_path / "a.mat", arrays)
    for name, cure in ("a.npz", r"x.toarray\(\)"), ("a.mat", r"full\(x\)"):
        with pytest.raises(AcvaeError, match=f"{name}: .*sparse.*{cure}"):
            datasets.load(Config(data=tmp_path / name))
