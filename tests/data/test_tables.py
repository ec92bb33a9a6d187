"""What is decided about a table's columns and rows."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from chainer_acvae import AcvaeError
from chainer_acvae.data import Schema
from chainer_acvae.data.readers import table
from chainer_acvae.nn.layout import Layout


def kinds(dataset):
    return {column.name: column.kind for column in dataset.schema.features}


def test_rows_are_stored_by_kind_and_scaled_on_the_training_rows(people, load, saved):
    train, test = people[:40], people[40:]
    dataset = load(train, test_data=saved(test, "test.csv"), dtype="float64")
    assert dataset.schema.layouts.x == Layout.of(bernoulli=1, gaussian=2, categorical=(3,))
    numbers = ["height", "visits"]
    for frame, split in ((train, dataset.train), (test, dataset.test)):
        scaled = (frame[numbers] - train[numbers].mean()) / train[numbers].std(ddof=0)
        colour = frame.colour.map({"blue": 0, "green": 1, "red": 2})
        np.testing.assert_allclose(
            split.x, np.column_stack([frame.smoker == "yes", scaled, colour]), atol=1e-13
        )
        np.testing.assert_array_equal(
            split.s[:, 0], frame.site.map(["north", "south", "west"].index)
        )
        np.testing.assert_array_equal(split.y[:, 0], frame.income == ">50K")
        assert split.x.flags.c_contiguous and split.s.shape == split.y.shape == (len(frame), 1)
    named = " 40 .* 20 ", "site.*north, south, west", "income.*<=50K, >50K", "Bernoulli.*smoker"
    named += "Gaussian.*height, visits", r"categorical.*colour \(3\)"
    assert all(re.search(*pair) for pair in zip(named, dataset.notes, strict=True))
    assert Schema.from_json(json.loads(json.dumps(dataset.schema.to_json()))) == dataset.schema


def test_small_chunks_give_what_one_chunk_gives(people, load, monkeypatch):
    people.loc[[3, 30], "height"] = np.nan
    people.loc[55, "colour"] = "violet"
    whole = load(people, dtype="float64")
    monkeypatch.setattr(table, "rows_at_once", lambda columns: 7)
    pieces = load(people, dtype="float64")
    assert pieces.notes == whole.notes
    for one, other in ((whole.train, pieces.train), (whole.test, pieces.test)):
        np.testing.assert_allclose(one.x, other.x, atol=1e-13)
        np.testing.assert_array_equal(one.s, other.s)


def test_the_split_follows_the_seed_and_uses_each_row_once(people, load):
    people["height"] = np.arange(60) + 0.5

    def rows(**settings):
        dataset = load(people, **settings)
        height = dataset.schema.features[0]
        heights = (s.x[:, 1] * height.scale + height.mean for s in (dataset.train, dataset.test))
        return [set(values.astype(int)) for values in heights]

    train, test = rows()
    assert (len(train), len(test), train | test) == (48, 12, set(range(60)))
    assert rows() == [train, test] != rows(seed=1)
    fitted, validation = rows(validation=True)
    assert (len(fitted), len(validation), fitted | validation) == (38, 10, train)


def test_a_category_that_occurs_once_is_always_trained_on(people, load):
    people.loc[50:59, "colour"] = [f"rare {letter}" for letter in "abcdefghij"]
    for seed in range(3):
        assert set(load(people, seed=seed, validation=True).train.x[:, 3]) == set(range(13))


@pytest.mark.parametrize(
    ("values", "kind", "categories"),
    [
        ([0, 1], "bernoulli", ("0", "1")),
        ([1.0, 2.0], "bernoulli", ("1", "2")),
        ([True, False], "bernoulli", ("False", "True")),
        ([0.25, 0.75], "gaussian", ()),
        ([0.1], "gaussian", ()),
        (["007", "7", "10"], "categorical", ("007", "7", "10")),
        (["None", "Some", "All"], "categorical", ("All", "None", "Some")),
        (["é a", "e\u0301\xa0a", "b"], "bernoulli", ("b", "é a")),
        (["only"], "categorical", ("only",)),
    ],
)
@pytest.mark.parametrize("name", ["people.csv", "people.parquet"])
def test_each_column_gets_the_kind_that_fits(people, load, name, values, kind, categories):
    dataset = load(people.assign(extra=np.resize(values, 60)), name)
    column = dataset.schema.features[-1]
    assert (column.kind, column.categories) == (kind, categories)
    assert np.abs(dataset.train.x).max() < 5


def test_the_user_can_choose_kinds(people, load):
    people["share"] = np.linspace(0, 1, 60)
    chosen = ["visits=categorical", "sh*=bernoulli", "smoker,colour=categorical"]
    dataset = load(people, kinds=chosen)
    assert kinds(dataset) == {
        "height": "gaussian",
        **dict.fromkeys(["colour", "smoker", "visits"], "categorical"),
        "share": "bernoulli",
    }
    stored = np.sort(np.concatenate([dataset.train.x[:, 0], dataset.test.x[:, 0]]))
    np.testing.assert_array_equal(stored, people.share.astype("float32"))


def test_a_pandas_category_of_numbers_stays_categorical(people, load):
    dataset = load(people.astype({"visits": str}).astype({"visits": "category"}), "people.parquet")
    assert kinds(dataset)["visits"] == "categorical"


def test_a_nuisance_of_numbers_is_classes_if_few_and_whole(people, load):
    assert load(people, nuisance="visits").schema.layouts.s == Layout.of(categorical=(9,))
    continuous = load(people, nuisance="height", dtype="float64")
    assert continuous.schema.layouts.s == Layout.of(gaussian=1)
    np.testing.assert_allclose(
        [continuous.train.s.mean(), continuous.train.s.std()], [0, 1], atol=1e-13
    )
    people["site"] = np.arange(60) % 30
    assert "--kind 'site=categorical'" in load(people).notes[-1]
    assert load(people, kinds=["site=categorical"]).schema.layouts.s == Layout.of(categorical=(30,))


def test_incomplete_rows_are_dropped_and_counted(people, load):
    holed = people.astype(object)
    holed.loc[0, "height"], holed.loc[1, "colour"], holed.loc[2, "site"] = "NA", "?", None
    dataset = load(holed)
    assert dataset.sha256() == load(people[3:]).sha256()
    assert re.search(" 3 .* 60 ", dataset.notes[0])
    assert "(height 1, colour 1, site 1)" in dataset.notes[0]


def test_fill_uses_the_training_mean_and_the_commonest_category(people, load, saved):
    test = saved(people[:10], "test.csv")
    people.loc[0, ["height", "colour"]], people.loc[59, "site"] = None, None
    dataset = load(people, missing="fill", test_data=test)
    assert len(dataset.train) == 59
    assert dataset.schema.features[0].mean == pytest.approx(people.height[1:59].mean(), rel=1e-14)
    commonest = ["blue", "green", "red"].index(people.colour[:59].mode()[0])
    assert (dataset.train.x[0, 1], dataset.train.x[0, 3]) == (0, commonest)
    assert "height 1, colour 1" in dataset.notes[1]


def test_labels_that_differ_only_in_spelling_are_pointed_out(people, load):
    people.loc[5, "site"] = "North"
    assert re.search("site.*North, north", load(people).notes[-1])


def with_cell(column, value):
    def change(frame):
        frame = frame.astype(object)
        frame.loc[4, column] = value
        return frame

    return change


def with_column(**columns):
    return lambda frame: frame.assign(**columns)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (None, {"nuisance": "Site"}, "'Site'.*--nuisance.*'site'"),
        (None, {"target": "incom"}, "'incom'.*--target.*'income'"),
        (None, {"ignore": ["id,color"]}, "'color'.*--ignore.*'colour'"),
        (None, {"nuisance": None}, "--nuisance"),
        (None, {"target": "site"}, "'site'.*nuisance.*target"),
        (None, {"ignore": ["id", "site"]}, "'site'.*nuisance.*ignore"),
        (None, {"ignore": ["*"]}, "no column"),
        (None, {"ignore": []}, "identifiers.*--ignore id"),
        (
            None,
            {"ignore": [], "nuisance": "id"},
            "nuisance 'id'.*identifiers",
        ),
        (None, {"kinds": ["height"]}, "--kind.*COLUMN=KIND"),
        (None, {"kinds": ["colour=gaussian"]}, "row 2: 'colour'.*number"),
        (None, {"kinds": ["height=bernoulli"]}, "'height'.*bernoulli"),
        (None, {"kinds": ["site=bernoulli"]}, "'site'.*bernoulli"),
        (with_column(key=np.arange(60)[::-1]), {}, "identifiers.*--ignore key"),
        (with_column(site="north"), {}, "'site'.*'north'"),
        (with_column(site=2.5), {}, "'site'.*'2.5'"),
        (with_column(notes=None), {}, "--ignore notes"),
        (with_cell("height", "-inf"), {}, "row 6: 'height'.*'-inf'.*finite"),
        (with_cell("height", 1e300), {}, "row 6: 'height'.*'1e.300'.*finite"),
        (with_cell("height", "tall"), {}, "row 6: 'height'.*'tall'"),
        (with_cell("visits", "1,234"), {}, "row 6: 'visits'.*'1,234'"),
        (with_column(rate=["5%", "6%", "7%"] * 20), {}, "row 2: 'rate'.*'5%'"),
        (with_column(mass=["5 kg", "6 kg", "7 kg"] * 20), {}, "'mass'.*'5 kg'"),
        (lambda frame: frame[:9], {}, " 9 .* 10"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(people, load, change, settings, message):
    with pytest.raises(AcvaeError, match=message):
        load(change(people) if change else people, **settings)


def test_a_test_file_may_spell_a_label_differently_but_not_bring_a_new_target(people, load, saved):
    clean = load(people, test_data=saved(people, "test.csv"))
    respelt = people.assign(income=people.income + ".", site=people.site.str.upper())
    assert (
        load(people, test_data=saved(respelt.iloc[:, ::-1], "test.csv")).sha256() == clean.sha256()
    )
    with pytest.raises(AcvaeError, match="row 6: 'income'.*'>5K'.*'>50K'"):
        load(people, test_data=saved(with_cell("income", ">5K")(people), "test.csv"))
    new = load(people, test_data=saved(with_cell("colour", "pink")(people), "test.csv"))
    assert new.test.x[4, 3] == new.schema.features[1].fill and "pink" in new.notes[-1]


@pytest.mark.parametrize("kind", [[], ["code=categorical"]])
def test_a_thousand_categories_are_the_limit(people, load, kind):
    many = pd.concat([people] * 40, ignore_index=True)
    prefix = "" if kind else "c"
    dataset = load(many.assign(code=[f"{prefix}{n % 1000}" for n in many.index]), kinds=kind)
    assert dataset.schema.layouts.x.groups == (3, 1000)
    with pytest.raises(AcvaeError, match="'code'.*1,000"):
        load(many.assign(code=[f"{prefix}{n % 1001}" for n in many.index]), kinds=kind)
