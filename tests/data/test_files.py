"""Files as people save them give the clean file's result, or a message that names the cause."""

import csv
import gzip
import os
import struct

import h5py
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from chainer_acvae import AcvaeError
from chainer_acvae import data as datasets
from chainer_acvae.core.config import Config
from chainer_acvae.data import limits
from chainer_acvae.data.readers import files, text_rows
from chainer_acvae.nn.layout import Layout


def text(frame, **options):
    return frame.to_csv(index=False, **options)


def with_line(content, number, line):
    lines = content.splitlines(keepends=True)
    return "".join([*lines[:number], line + "\n", *lines[number:]])


AS_SAVED = {
    "tabs": lambda f: text(f, sep="\t"),
    "semicolons": lambda f: text(f, sep=";"),
    "decimal commas": lambda f: text(f, sep=";", decimal=","),
    "tabs and decimal commas": lambda f: text(f, sep="\t", decimal=","),
    "byte-order mark": lambda f: "\ufeff" + text(f),
    "windows line ends": lambda f: text(f, lineterminator="\r\n"),
    "old mac line ends": lambda f: text(f, lineterminator="\r"),
    "no last line end": lambda f: text(f).rstrip(),
    "spaces after commas": lambda f: text(f).replace(",", ", "),
    "all quoted": lambda f: text(f, quoting=csv.QUOTE_ALL),
    "spaces before quotes": lambda f: text(f, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "blank rows": lambda f: "\n" + with_line(text(f), 9, "\n  \n,,,,,,\n,,") + "\n\n",
    "a title": lambda f: "People, spring survey\n\n" + text(f),
    "a padded title": lambda f: "People;;;;;;\r\n;;;;;;\r\n" + text(f, sep=";", decimal=","),
    "empty last columns": lambda f: text(f, lineterminator=",,\n"),
    "a separator after each row": lambda f: text(f, lineterminator=",\n").replace(",\n", "\n", 1),
    "an empty first column": lambda f: "," + text(f).rstrip().replace("\n", "\n,"),
    "a line break in a cell": lambda f: text(f.assign(id=f.id + "\nsecond, line")),
    "whole numbers as floats": lambda f: text(f.astype({"visits": float})),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(people, load, form):
    clean, other = load(people), load(AS_SAVED[form](people), "other.csv")
    assert (other.schema, other.sha256()) == (clean.schema, clean.sha256())


def test_parquet_and_gzip_give_the_clean_result(people, load):
    clean = load(people)
    for other in (
        load(people.set_axis(people.index * 3 % 61), "people.parquet"),
        load(gzip.compress(text(people).encode()), "people.csv.gz"),
    ):
        assert (other.schema, other.sha256()) == (clean.schema, clean.sha256())


def test_rows_keep_their_numbers_across_blocks(people, load, monkeypatch):
    clean = load(people)
    monkeypatch.setattr(text_rows, "LINE_BYTES", 256)
    monkeypatch.setattr(text_rows, "BLOCK_BYTES_PER_COLUMN", 1)
    assert load("Title\n" + with_line(text(people), 30, "")).sha256() == clean.sha256()
    with pytest.raises(AcvaeError, match="row 52: 'height'.*'x'"):
        load("Title\n" + with_line(text(people), 50, "1,x,red,no,1,west,>50K"))


@hypothesis.settings(max_examples=25)
@hypothesis.given(
    cells=st.lists(st.text("ab ,;\t\"'é=0", min_size=1).filter(str.strip), min_size=2, max_size=6),
    separator=st.sampled_from(",;\t"),
)
def test_any_text_comes_back_as_the_csv_module_wrote_it(tmp_path_factory, cells, separator):
    path = tmp_path_factory.mktemp("text") / "table.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [("n", "text", "m"), *((1, c, 2) for c in cells)]
        )
    (chunk,) = files.open_file(path, Config()).chunks(["text"])
    assert chunk["text"].as_given().to_pylist() == [cell.strip() for cell in cells]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda f: "", "empty"),
        (lambda f: "\ufeff\n \n", "empty"),
        (lambda f: text(f[:0]), "no rows"),
        (lambda f: text(f).encode("utf-16"), "--encoding"),
        (lambda f: text(f.assign(colour="grün")).encode("cp1252"), "--encoding"),
        (lambda f: text(f).replace("colour", "height"), "two.*'height'"),
        (
            lambda f: with_line(text(f), 7, "1,2,3"),
            "row 8: '1,2,3'.* 3 .* 7",
        ),
        (lambda f: with_line(text(f), 7, '1,2,red,no,1,west,">50K'), "row 8: .*quote"),
        (lambda f: with_line(text(f), 7, text(f[:0]).strip()), "row 8: 'height'"),
        (lambda f: text(f, index_label=False).partition(",")[2], "line 1 .* 6 .* 7"),
        (
            lambda f: text(f.assign(visits=["1.234", "987"] * 30), sep=";", decimal=","),
            "row 2: 'visits'.*'1.234'.*comma",
        ),
        (
            lambda f: text(f.assign(height=["1,234", "987", "5"] * 20), sep=";"),
            "row 2: 'height'.*'1,234'.*thousands",
        ),
    ],
)
def test_a_bad_text_file_is_refused_with_its_cause(people, load, content, message):
    with pytest.raises(AcvaeError, match=message):
        load(content(people))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("a.parquet", "Parquet"),
        ("a.npz", "damaged"),
        ("a.h5", "HDF5"),
        ("a.csv.gz", "read"),
        ("a.xlsx", "Excel"),
        ("a.json", "format"),
    ],
)
def test_a_file_that_is_not_what_its_name_says_is_refused(people, load, name, message):
    with pytest.raises(AcvaeError, match=f"{name}.*{message}|{message}.*{name}"):
        load(text(people), name)


def test_sizes_beyond_the_limits_are_refused_from_the_header(people, load, saved, tmp_path):
    sparse = saved(people, "huge.csv")
    os.truncate(sparse, limits.MAX_TEXT_BYTES + 1)
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("x", (2**30, 3), "f4", chunks=(8, 3))
    wide = ",".join(f"c{n}" for n in range(20_001))
    for path, message in (
        (sparse, "4 GiB"),
        (tmp_path / "huge.h5", "2,147,483,648"),
        (saved(f"{wide}\n{wide}\n"), "20,001.*20,000"),
    ):
        with pytest.raises(AcvaeError, match=message):
            datasets.load(Config(data=path, nuisance="s"))


def save_arrays(path, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
        return path
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array.tolist() if array.dtype.kind == "U" else array
    return path


@pytest.mark.parametrize("name", ["data.npz", "data.h5"])
def test_arrays_are_read_as_a_table(tmp_path, name):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(5, 2, 30), np.arange(30), np.arange(30) % 2]).astype(">f8")
    s, y = np.array(["é", "b", "c"] * 10), rng.normal(size=(30, 1))
    path = save_arrays(tmp_path / name, x=x, s=s, y=y, subject=np.arange(30))
    dataset = datasets.load(Config(data=path, test_data=path, dtype="float64"))
    assert dataset.schema.layouts == (
        Layout.of(bernoulli=1, gaussian=2),
        Layout.of(categorical=(3,)),
        Layout.of(gaussian=1),
    )
    scaled = (x - x.mean(0)) / x.std(0)
    np.testing.assert_allclose(dataset.train.x, np.c_[x[:, 2], scaled[:, :2]], atol=1e-13)
    np.testing.assert_array_equal(dataset.train.s[:, 0], [2, 0, 1] * 10)
    np.testing.assert_allclose(dataset.train.y, (y - y.mean()) / y.std(), atol=1e-13)


def test_stacks_of_bytes_or_of_0_to_1_are_images(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(30, 4, 5), dtype=np.uint8)
    s = np.linspace(0, 1, 30)
    s[0] = np.nan
    for x in (images, images / 255):
        path = save_arrays(tmp_path / "images.npz", x=x, s=s)
        dataset = datasets.load(Config(data=path, test_data=path, dtype="float64"))
        assert dataset.schema.image_shape == (4, 5) and dataset.schema.nuisance.kind == "gaussian"
        np.testing.assert_array_equal(dataset.train.x, images[1:].reshape(29, 20) / 255)
    signals = datasets.load(Config(data=save_arrays(path, x=images - 100.0, s=s)))
    assert signals.schema.layouts.x == Layout.of(gaussian=20)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": np.ones(12)}, r" x .* data \(12,\)"),
        ({"x": np.eye(12)}, "'s'"),
        ({"x": np.eye(12), "y": np.arange(12) % 2}, "--nuisance y"),
        (
            {"x": np.eye(12), "s": np.arange(11)},
            r" s .* 12 .*\(11,",
        ),
        ({"x": np.eye(12), "s": np.eye(12)}, r" s .*\(12, 12\)"),
        ({"x": np.eye(12), "s": np.array([{}] * 12)}, " s .*pickled"),
        ({"x": np.eye(12) * 1j, "s": np.arange(12) % 2}, "complex128"),
        ({"x": np.full((12, 2), np.inf), "s": np.arange(12) % 2}, "row 1: 'x0'.*'inf'"),
    ],
)
def test_bad_arrays_are_refused_with_their_cause(tmp_path, arrays, message):
    with pytest.raises(AcvaeError, match=message):
        datasets.load(Config(data=save_arrays(tmp_path / "data.npz", **arrays)))


def save_idx(folder, prefix, images, labels):
    for name, array in ((f"{prefix}-images-idx3", images), (f"{prefix}-labels-idx1", labels)):
        header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
        (folder / f"{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())


def test_an_idx_folder_brings_its_test_set_or_is_split(tmp_path):
    images, labels = np.arange(240).reshape(20, 3, 4), np.array([3, 10] * 10)
    save_idx(tmp_path, "train", images, labels)
    split = datasets.load(Config(data=tmp_path))
    assert (len(split.train), len(split.test)) == (16, 4)
    save_idx(tmp_path, "t10k", images[:5], labels[:5])
    dataset = datasets.load(Config(data=tmp_path, dtype="float64"))
    assert dataset.schema.image_shape == (3, 4)
    assert dataset.schema.nuisance.categories == ("3", "10")
    np.testing.assert_array_equal(dataset.train.x, images.reshape(20, 12) / 255)
    np.testing.assert_array_equal(dataset.test.s[:, 0], [0, 1, 0, 1, 0])


def test_a_bad_idx_folder_is_refused_with_its_cause(tmp_path):
    def refused(message):
        with pytest.raises(AcvaeError, match=message):
            datasets.load(Config(data=tmp_path))

    images, labels = np.zeros((20, 3, 4)), np.arange(20) % 2
    refused("train-images-idx3-ubyte.gz")
    save_idx(tmp_path, "train", images, labels[1:])
    refused("20 images.* 19 labels")
    save_idx(tmp_path, "train", images, labels)
    save_idx(tmp_path, "t10k", images, labels + 1)
    refused("label 2")
    os.truncate(tmp_path / "train-images-idx3-ubyte", 100)
    refused("train-images.*size")


def test_a_run_finds_its_data_from_anywhere_and_notices_a_change(
    people, saved, small, acvae, refused, tmp_path, monkeypatch
):
    path, run = saved(people), tmp_path / "run"
    monkeypatch.chdir(tmp_path)
    roles = ["--nuisance", "height", "--ignore", "id,income", "--kind", "visits=categorical"]
    printed = acvae("train", "--data", path.name, *roles, "--out", run, *small)
    assert all(figure in printed for figure in (" 48 ", " 12 ", "visits (9)"))
    monkeypatch.chdir(run)
    assert "adversary_r2" in acvae("evaluate", run, "--json")
    saved(people[1:])
    assert "changed" in refused("evaluate", run)
    path.unlink()
    assert str(path) in refused("evaluate", run)


def test_a_run_follows_data_that_have_moved_but_not_other_data(
    people, small, acvae, refused, tmp_path
):
    def files(folder):
        return "--data", tmp_path / folder / "a.csv", "--test-data", tmp_path / folder / "b.csv"

    def stored():
        return {file.name: file.read_bytes() for file in run.iterdir()}

    run, roles = tmp_path / "run", ["--nuisance", "height", "--ignore", "id,income"]
    for folder, rows in (("old", people), ("other", people[1:])):
        (tmp_path / folder).mkdir()
        rows.to_csv(tmp_path / folder / "a.csv", index=False)
        people[:20].to_csv(tmp_path / folder / "b.csv", index=False)
    acvae("train", *files("old"), *roles, "--out", run, *small, "--epochs=1")
    metrics, before = acvae("evaluate", run, "--json"), stored()
    (tmp_path / "old").rename(tmp_path / "new")

    assert "--resume --data FILE" in refused("verify", run)
    assert str(tmp_path / "other") in refused("train", "--resume", "--out", run, *files("other"))
    assert "--data" in refused("train", "--resume", "--out", run, "--data=adult")
    assert stored() == before

    acvae("train", "--resume", "--out", run, *files("new"))
    assert stored()["log.jsonl"] == before["log.jsonl"]
    assert acvae("evaluate", run, "--json") == metrics
    acvae("train", "--resume", "--epochs=2", "--out", run)
    assert "2 of 2" in acvae("verify", run)
