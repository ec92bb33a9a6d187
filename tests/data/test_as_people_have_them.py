"""Images, codes, ranges and sheets as people have them: each gives its twin's rows, or its cure."""

import itertools
import re
import shlex
import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest

import chainer_acvae
from chainer_acvae import AcvaeError
from chainer_acvae import data as datasets
from chainer_acvae.core import Config, flag, refuse_ambiguous
from chainer_acvae.data import former

RNG = np.random.default_rng(0)
IMAGES = (RNG.integers(256, size=(40, 8, 8)) * (RNG.random((40, 8, 8)) < 0.6)).astype("uint8")
IMAGES[0, 0] = 255
FLAT, LABELS = IMAGES.reshape(40, 64), np.arange(40) % 3


def warnings_of(dataset):
    return [note for note in dataset.notes if note.startswith("Warning")]


def offered(message, name):
    """The values that a message gives a flag."""
    words = re.findall(rf"--{name}[ =]((?:'[^']*'|\"'\"|[\w-]|[.,]\S)+)", str(message))
    return [shlex.split(word)[0] for word in words]


@pytest.fixture
def arrays(tmp_path):
    def arrays(content, **settings):
        np.savez(tmp_path / "a.npz", **content)
        return datasets.load(Config(data=tmp_path / "a.npz", **settings))

    return arrays


def pixel_table(x, name="pixel{}"):
    return pd.DataFrame(x).rename(columns=name.format).assign(site=LABELS)


@pytest.fixture
def pixels(load):
    return lambda table, **settings: load(table, target=None, ignore=(), **settings)


@pytest.mark.parametrize("x", [FLAT, FLAT.astype(int), FLAT * 1.0, FLAT / 255, IMAGES * 1.0])
def test_flat_images_are_images(arrays, x):
    found, twin = arrays({"x": x, "y": LABELS}), arrays({"x": IMAGES, "s": LABELS})
    assert (found.schema.image_shape, found.sha256()) == ((8, 8), twin.sha256())


@pytest.mark.parametrize("name", ["pixel{}", "{}", "1x{}"])
@pytest.mark.parametrize("kinds", [(), "*=pixel"])
def test_a_table_of_pixels_is_images(arrays, pixels, name, kinds):
    found = pixels(pixel_table(FLAT, name), kinds=kinds)
    assert found.schema.image_shape == (8, 8)
    assert found.sha256() == arrays({"x": IMAGES, "s": LABELS}).sha256()
    plain = pixels(pixel_table(FLAT, name), kinds=offered(found.notes[-1], "kind"))
    assert {column.kind for column in plain.schema.features} == {"gaussian"}


def test_a_table_of_bytes_over_255_is_images(arrays, pixels):
    found = pixels(pixel_table(FLAT * np.float32(1 / 255), "c{}"))  # as Chainer scales them
    assert found.schema.image_shape == (8, 8)
    np.testing.assert_allclose(found.train.x, arrays({"x": IMAGES, "s": LABELS}).train.x, 1e-6)
    for other in FLAT % 6 / 5, np.minimum(FLAT, 250) / 250:
        assert not pixels(pixel_table(other, "c{}")).schema.image_shape


def test_pixels_of_no_known_shape_are_bernoulli(pixels, saved):
    table = pixel_table(FLAT[:, :48]).assign(age=np.arange(40) / 3)
    found = pixels(table, test_data=saved(table, "test.csv"), dtype="float64")
    assert found.schema.image_shape is None
    np.testing.assert_array_equal(found.train.x[:, :48], FLAT[:, :48] / 255)
    assert found.schema.features[9].fill == pytest.approx(FLAT[:, 9].mean() / 255)


def test_dim_pixels_get_a_flag_that_works(arrays, pixels):
    dim, twin = np.minimum(FLAT, 200), arrays({"x": np.minimum(IMAGES, 200), "s": LABELS})
    for read in (
        lambda **settings: arrays({"x": dim, "s": LABELS}, **settings),
        lambda **settings: pixels(pixel_table(dim, "p{}"), **settings),
    ):
        (kinds,) = filter(None, (offered(note, "kind") for note in warnings_of(read())))
        assert read(kinds=kinds).sha256() == twin.sha256()
    assert pixels(pixel_table(dim), kinds="pixel*=bernoulli").sha256() == twin.sha256()


@pytest.mark.parametrize("x", [FLAT % 3, FLAT % 6 / 5, RNG.random((40, 64)), FLAT * 2.0])
def test_other_numbers_are_not_images(arrays, x):
    found = arrays({"x": x, "s": LABELS})
    assert not found.schema.image_shape and "pixel" not in " ".join(found.notes)


def test_a_model_of_a_table_of_pixels_takes_tables_and_arrays(saved, tmp_path):
    table = pixel_table(FLAT)
    sizes = {"epochs": 1, "hidden": 4, "engine": "stock", "method": "censored"}
    model = chainer_acvae.train(tmp_path / "run", data=saved(table), nuisance="site", **sizes)
    z = model.encode(table, mean=True)
    for x in IMAGES, FLAT / 255:
        np.testing.assert_array_equal(model.encode(x, LABELS, mean=True), z)
    moved = model.transfer(table, to=1, mean=True).drop(columns="site")
    np.testing.assert_allclose(moved, 255 * model.decode(z, 1), atol=0.501)
    shifted = model.transfer(table, to=1, mean=True, shift=True).drop(columns="site")
    exact = np.clip(FLAT + 255 * (model.decode(z, 1) - model.decode(z, LABELS)), 0, 255)
    np.testing.assert_allclose(shifted, exact, atol=0.501)


@pytest.mark.parametrize("shape", [(4, 4, 4), (1, 8, 8)])
def test_images_with_channels_need_no_flag(arrays, shape):
    found = arrays({"x": IMAGES.reshape(40, *shape), "s": LABELS})
    assert found.schema.image_shape == shape
    assert found.sha256() == arrays({"x": IMAGES, "s": LABELS}).sha256()


@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train x_test y_test",
        "X_train Y_train X_test Y_test",
        "trainImages trainLabels testImages testLabels valImages valLabels",
    ],
)
def test_a_file_that_holds_its_own_test_set(arrays, tmp_path, names):
    np.savez(tmp_path / "test.npz", x=IMAGES[30:], s=LABELS[30:])
    twin = arrays({"x": IMAGES[:30], "s": LABELS[:30]}, test_data=tmp_path / "test.npz")
    parts = IMAGES[:30], LABELS[:30], IMAGES[30:], LABELS[30:], IMAGES[:30], LABELS[:30]
    names = names.split()
    for settings in {}, {"nuisance": names[1]}, {"test_data": tmp_path / "a.npz"}:
        assert arrays(dict(zip(names, parts, strict=False)), **settings).sha256() == twin.sha256()


def test_an_array_of_another_name(arrays):
    twin, both = arrays({"x": IMAGES, "s": LABELS}), {"scans": IMAGES, "masks": IMAGES > 9}
    assert arrays({"scans": IMAGES, "s": LABELS}).sha256() == twin.sha256()
    with pytest.raises(AcvaeError, match="scans.*masks.*--array scans"):
        arrays(both | {"s": LABELS})
    assert arrays(both | {"s": LABELS}, array="scans").sha256() == twin.sha256()
    with pytest.raises(AcvaeError, match="'scan'.*--array"):
        arrays({"x": IMAGES, "s": LABELS}, array="scan")


REPEATS = {
    "a copy": lambda p: {"lab": p.site},
    "other codes": lambda p: {"lab": p.site.map({"north": 30, "south": 10, "west": 20})},
    "dummies": lambda p: dict(pd.get_dummies(p.site, prefix="at", dtype=int)),
    "codes with gaps": lambda p: {"lab": p.site.map(len).mask(p.index % 9 == 0) + 0.5},
    "a copy with gaps": lambda p: {"lab": p.site.mask(p.index % 9 == 0)},
}


@pytest.mark.parametrize("form", REPEATS)
def test_a_feature_that_repeats_the_nuisance(people, load, form):
    columns = REPEATS[form](people)
    (warning,) = warnings_of(load(people.assign(**columns), missing="fill"))
    assert "'site'" in warning and offered(warning, "ignore") == list(columns)


def test_a_feature_that_repeats_a_continuous_nuisance(people, load):
    columns = {"inches": (people.height / 2.54).round(), "short": people.height < 168}
    (warning,) = warnings_of(load(people.assign(**columns), nuisance="height"))
    assert set(offered(warning, "ignore")) == set(columns)


def test_a_feature_that_only_differs_by_site_is_no_repeat(people, load):
    near = people.site.mask(people.index % 6 == 0, "north")
    assert not warnings_of(load(people.assign(near=near, rare=people.index == 7, flat=1)))


@pytest.mark.parametrize(
    "codes",
    [["a=0", "b=0"], "a,b=0", "a=0,b=0", "?=0", ["a=0,-1", "b=0", "ND"], {"a": [0], "b": 0}],
)
def test_a_code_for_some_columns(people, load, codes):
    zeros = people.assign(a=people.height.mask(people.index < 4, 0), b=people.visits + 0.0)
    twin = load(zeros.replace({"a": 0, "b": 0}, np.nan), missing="fill")
    assert load(zeros, na_values=codes, missing="fill").sha256() == twin.sha256()


def test_a_code_for_no_column_is_refused(refused, people, saved, trained, tmp_path):
    flags = "--na-values=hight=0", "--out", tmp_path / "out.csv"
    for command in ("train", "--nuisance=site", "--data"), ("encode", trained()):
        error = refused(*command, saved(people), *flags)
        assert all(name in error for name in ("'hight'", "--na-values", "'height'"))


def test_a_model_keeps_its_codes_for_columns(people, trained):
    model = chainer_acvae.load(trained(na_values=("visits=0",)))
    z = model.encode(people.replace({"visits": 0}, np.nan), mean=True)
    np.testing.assert_array_equal(model.encode(people, mean=True), z)


def test_no_real_value_is_lost_with_a_code(people, load):
    table = people.assign(visits=people.visits.mask(people.index == 3, 99), age=range(50, 170, 2))
    table.loc[0, "age"] = 99
    (warning,) = warnings_of(load(table, kinds="age=gaussian"))
    assert offered(warning, "na-values") == ["visits=99"]
    with pytest.raises(AcvaeError) as error:
        load(people.assign(height=people.height.astype(str).mask(people.index == 3, "red")))
    assert offered(error.value, "na-values") == ["height=red"]


def test_a_word_among_numbers_is_told_with_its_cost(people, load):
    table = people.assign(height=people.height.astype(str).mask(people.index < 7, "Exempt"))
    with pytest.raises(AcvaeError, match="'height'.* 7 of 60 .*--missing fill") as error:
        load(table)
    labels, codes = (offered(error.value, name) for name in ("kind", "na-values"))
    assert f" {table.height.nunique()} " in str(error.value)
    for settings in {"kinds": labels}, {"na_values": codes, "missing": "fill"}:
        dataset = load(table, **settings)
        assert len(dataset.train) + len(dataset.test) == 60


@pytest.mark.parametrize(
    "texts",
    [["<20%", "ND"], ["ND", "20%-<30%"], ["<18", ">89"], ["65+"], ["18 to 24"], ["under 5"]],
)
def test_ranges_are_never_offered_as_missing(people, load, texts):
    table = people.assign(visits=[*texts, *people.visits[len(texts) :]])
    with pytest.raises(AcvaeError, match="'visits'.* ranges") as error:
        load(table)
    assert "--na-values" not in str(error.value)
    assert len(load(table, kinds=offered(error.value, "kind")).train) == 48


@pytest.mark.parametrize("texts", [["1.43-"], ["ND", "1.43-"], ["−2"], ["7*"], ["1/2"], ["½"]])
def test_no_number_is_offered_as_missing(people, load, texts):
    with pytest.raises(AcvaeError, match="row 2: 'height'") as error:
        load(people.assign(height=[*texts, *people.height[len(texts) :]]))
    assert "--na-values" not in str(error.value)


@pytest.mark.parametrize("column", ["colour", "smoker"])
def test_a_label_that_training_never_saw_is_filled_and_named(people, trained, column):
    model = chainer_acvae.load(trained())
    (commonest,) = (c.categories[int(c.fill)] for c in model.schema.features if c.name == column)
    new, twin = (people[column].mask(people.index < 2, label) for label in ("other", commonest))
    with pytest.warns(UserWarning, match=f"'{column}'.* other .*2 rows"):
        z = model.encode(people.assign(**{column: new}), mean=True)
    np.testing.assert_array_equal(z, model.encode(people.assign(**{column: twin}), mean=True))


@pytest.mark.parametrize("about", [{"ID": "P{}"}, {"Name": "P{}", "Symbol": "S{}"}])
def test_samples_in_columns_are_offered_under_any_heading(load, about):
    names = pd.DataFrame({name: map(form.format, range(40)) for name, form in about.items()})
    table = names.join(pd.DataFrame(FLAT[:, :12] / 7).add_prefix("ctrl_"))
    with pytest.raises(AcvaeError, match="--samples-in-columns"):
        load(table)
    with pytest.raises(AcvaeError, match="'site'.*--samples$"):
        load(table, samples_in_columns=True)


@pytest.fixture
def merged(people, tmp_path):
    """A workbook in which each run of equal sites is one cell, and its plain twin."""
    people = people.sort_values("site").rename(columns={"height": "height\nin cm"})
    book, top = openpyxl.Workbook(), 4
    for row in [["A title"], [], list(people), *people.to_numpy().tolist()]:
        book.active.append(row)
    book.active.merge_cells("A1:G2")
    for _, run in itertools.groupby(people.site):
        size = len(list(run))
        book.active.merge_cells(f"F{top}:F{top + size - 1}")
        top += size
    book.active.merge_cells("C4:C6")
    people.iloc[:3, 2] = people.iloc[0, 2]
    book.save(tmp_path / "book.xlsx")
    return (tmp_path / "book.xlsx").read_bytes(), people


def test_a_merged_cell_holds_for_all_its_rows(merged, load):
    content, twin = merged
    assert load(content, "people.xlsx").sha256() == load(twin).sha256()


@pytest.fixture
def described(people, load, saved):
    def described(sheet, **settings):
        features = people[["id", "height", "visits"]]
        dataset = load(features, samples=saved(sheet, "sheet.csv"), ignore=(), **settings)
        refuse_ambiguous(dataset.notes)
        return dataset

    return described


@pytest.mark.parametrize(("last", "cut"), [("site", 2), ("income", 4), ("id", 1), ("weight", 3)])
def test_a_sheet_that_is_cut_inside_its_last_cell(people, described, last, cut):
    sheet = people[["id", "site", "income"]].assign(weight=np.arange(60) + 30.5)
    text = sheet[[*sheet.columns.drop(last), last]].to_csv(index=False).rstrip()
    assert described(text).sha256() == described(text + "\n").sha256()
    with pytest.raises(AcvaeError, match=f"sheet.csv .*cut.*'{last}'"):
        described(text[:-cut])
    described(text[:-cut] + "\n")


@pytest.mark.parametrize("rows", [3, 19, 40])
def test_a_sheet_that_covers_few_samples(people, described, rows):
    sheet = people[["id", "site", "income"]][:rows]
    with pytest.raises(AcvaeError, match=f"sheet.csv.* {rows} of the 60 .*--partial-sheet"):
        described(sheet)
    if rows > 3:
        found = described(sheet, partial_sheet=True)
        assert len(found.train) + len(found.test) == rows


NAMES = ["a  b   c", "a\nb", "-a", "=a", 'it\'s "a"', "a, b", "a=b", "a=1,b=2", "a*", "$a `b` !"]


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")
@pytest.mark.parametrize("name", NAMES)
def test_an_offered_flag_works_as_typed_for_any_name(people, load, refused, saved, tmp_path, name):
    def through_shell(setting, value):
        """The value that argparse is handed."""
        typed = " ".join(flag(setting, value).split())  # as an error's line is printed
        words = subprocess.check_output(["sh", "-c", f"printf '%s\\0' {typed}"], text=True)
        first, *others = words.split("\0")[:-1]
        assert not any(word.startswith("-") for word in others)
        return others[0] if others else first.partition("=")[2]

    table = people.assign(a=people.height, ab=people.visits, **{name: people.visits})
    twin = table.rename(columns={name: "plain"})
    for setting, value in (
        ("ignore", "{}"),
        ("split_by", "{}"),
        ("kinds", "{}=categorical"),
        ("na_values", "{}=0"),
    ):
        given = through_shell(setting, value.format(name))
        found = load(table.drop(columns="id"), **{"ignore": (), setting: given})
        expected = load(twin.drop(columns="id"), **{"ignore": (), setting: value.format("plain")})
        assert found.sha256() == expected.sha256(), setting
    empty = saved(people.assign(**{name: np.nan}))
    error = refused("train", "--data", empty, "--nuisance=site", "--ignore=id", "--out", tmp_path)
    assert flag("ignore", name) in error


@pytest.mark.slow
@pytest.mark.parametrize("case", ["pixels", "flat", "merged", "code", "code for no column"])
def test_a_run_that_was_stored_under_the_former_rules(acvae, people, saved, small, tmp_path, case):
    data, flags, run = saved(people.drop(columns="id")), ["--nuisance=site"], tmp_path / "run"
    if case == "pixels":
        saved(pixel_table(FLAT))
    elif case == "flat":
        np.savez(data := tmp_path / "a.npz", x=FLAT, site=LABELS)
    elif case == "merged":
        people.drop(columns="id").to_excel(data := tmp_path / "a.xlsx", index=False)
        book = openpyxl.load_workbook(data)
        book.active.merge_cells("E2:E9")
        book.save(data)
    else:
        flags.append("--na-values=visits=0" if case == "code" else "--na-values=n=0")
    with former.following(former.RULES):
        acvae("train", "--data", data, *flags, *small, "--lambda=1", "--out", run)
        metrics = acvae("evaluate", run, "--json")
    assert acvae("evaluate", run, "--json") == metrics
    acvae("train", "--resume", "--epochs=3", "--out", run)
    assert "identical" in acvae("verify", run)
    if case.startswith("code"):
        assert "visits" not in acvae("encode", run, data, "-o", tmp_path / "z.csv")
