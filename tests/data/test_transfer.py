"""What transfer keeps, its shift, and groups that a model has not seen."""

import re

import numpy as np
import pandas as pd
import pytest

import chainer_acvae
from chainer_acvae import AcvaeError, InvariantEncoder, Model, methods
from chainer_acvae.core import Config
from chainer_acvae.data import Column, Schema
from chainer_acvae.data.readers import table

NUMBERS, LABELS = ["height", "visits"], ["colour", "smoker"]


@pytest.fixture
def full(trained):
    return trained(cond="full")


@pytest.fixture
def blind(trained):
    return trained(method="vib")


@pytest.fixture
def transfer(acvae, saved, tmp_path):
    def transfer(model, rows, *flags):
        printed = acvae("transfer", model, saved(rows), "-o", tmp_path / "t.csv", *flags)
        return pd.read_csv(tmp_path / "t.csv", float_precision="round_trip"), printed

    return transfer


@pytest.mark.usefixtures("one_noise")
def test_a_shift_adds_the_decoded_change_and_leaves_the_wanted_site(full, people, transfer):
    model, people.loc[3, "height"] = chainer_acvae.load(full), np.nan
    moved, printed = transfer(full, people, "--to=west", "--shift")
    with pytest.warns(UserWarning, match="height 1"):
        z, in_python = model.encode(people), model.transfer(people, to="west", shift=True)
    change = model.decode(z, "west")[NUMBERS] - model.decode(z, people.site)[NUMBERS]
    assert change.height.abs().max() > 0.5 and "audit" in printed
    for result in (moved, in_python):
        exact = people[NUMBERS] + change
        for column, step in ("height", 0.01), ("visits", 1):  # as they are recorded
            np.testing.assert_allclose(result[column], exact[column], rtol=0, atol=step + 1e-4)
        there = people.site == "west"
        np.testing.assert_array_equal(result[NUMBERS][there], people[NUMBERS][there])
        np.testing.assert_array_equal(result[LABELS], people[LABELS])


def test_a_shift_to_each_rows_own_site_changes_nothing(blind, people, monkeypatch):
    monkeypatch.setattr(table, "rows_at_once", lambda columns: 7)
    x = people[["height", "colour", "smoker", "visits"]].to_numpy()
    moved = chainer_acvae.load(blind).transfer(x, people.site, to=people.site, shift=True)
    np.testing.assert_array_equal(moved, x)


@pytest.mark.usefixtures("one_noise")
def test_shifted_images_stay_images():
    schema = Schema(Column("label", "categorical", ("3", "7")), image_shape=(4, 5))
    model = Model(methods.build(Config(hidden=8, latent=3, device="cpu"), schema.layouts), schema)
    images = np.random.default_rng(0).choice(np.uint8([0, 90, 255]), (20, 4, 5))
    z, moved = model.encode(images, 3), model.transfer(images, 3, to=7, shift=True)
    change = 255 * (model.decode(z, 7) - model.decode(z, 3)).reshape(images.shape)
    np.testing.assert_allclose(moved, np.clip(images + change, 0, 255), atol=0.501)
    np.testing.assert_array_equal(model.transfer(images, 7, to=7, shift=True), images)


def test_a_shift_needs_each_rows_own_known_site(blind, people):
    for rows, message in (
        (people.drop(columns="site"), "shift=True.*'site'"),
        (people.assign(site=people.site.mask(people.index == 4)), "row 5.*shift=True"),
        (people.replace("north", "moon"), "'moon'.*shift=True"),
    ):
        with pytest.raises(AcvaeError, match=message):
            chainer_acvae.load(blind).transfer(rows, to="west", shift=True)


def test_transfer_says_how_much_it_keeps(full, people, transfer, monkeypatch):
    monkeypatch.setattr(table, "rows_at_once", lambda columns: 25)
    people["height"] += 20 * (people.site == "north")
    moved, printed = transfer(full, people, "--to=west")
    scales = [c.scale for c in chainer_acvae.load(full).schema.features if c.name in NUMBERS]
    before, after = (
        ((rows - rows.groupby(people.site).transform("mean")) / scales).to_numpy().ravel()
        for rows in (people[NUMBERS], moved[NUMBERS])
    )
    labels = (moved[LABELS] == people[LABELS]).to_numpy().mean()
    r2 = np.corrcoef(before, after)[0, 1] ** 2
    figures = f"{after.std() / before.std():.2f}.*{r2:.2f}.*{labels:.0%}"
    assert re.search(f"{figures}.*--shift", printed)
    with pytest.warns(UserWarning, match="shift=True"):
        chainer_acvae.load(full).transfer(people, to="west")


def test_negative_counts_are_counted(full, people, transfer):
    people["visits"] = 0
    moved, printed = transfer(full, people, "--to=west", "--shift")
    negative = (moved.visits < 0).sum()
    assert negative and re.search(f"{negative} negative.* visits", printed)
    people["visits"] -= 1
    assert "negative value" not in transfer(full, people, "--to=west", "--shift")[1]


def test_the_true_site_is_kept_under_another_name(full, people, transfer):
    moved, printed = transfer(full, people, "--to=west", "--keep=site,income")
    assert list(moved.original_site) == list(people.site) and set(moved.site) == {"west"}
    assert list(moved.income) == list(people.income) and "original_site" in printed


@pytest.mark.usefixtures("one_noise")
def test_our_own_output_can_be_read_again(acvae, people, saved, small, transfer, tmp_path):
    names = {"height": "=height", "visits": "-visits", "site": "@site"}
    people, run = people.rename(columns=names).replace("red", "+red"), tmp_path / "run"
    acvae("train", "--data", saved(people), "--nuisance=@site", "--ignore=id", *small, "--out", run)
    moved, _ = transfer(run, people, "--to=west", "--shift")
    assert "'=height" in moved
    acvae("encode", run, tmp_path / "t.csv", "-o", tmp_path / "z.npz")
    expected = chainer_acvae.load(run).encode(moved.rename(columns=lambda name: name.lstrip("'")))
    np.testing.assert_array_equal(np.load(tmp_path / "z.npz")["z"], expected)


def test_a_new_site_is_named(acvae, refused, full, blind, people, saved, tmp_path):
    out = "-o", tmp_path / "z.csv"
    assert "--test-data" not in acvae("encode", blind, saved(people.replace("west", "West")), *out)
    later = people.replace("west", "east")
    printed = acvae("encode", blind, saved(later), *out)
    assert re.search("'site'.* east.*--test-data", printed)
    error = refused("encode", full, saved(later), *out)
    assert "'east'" in error and "--cond partial" in error
    encoder = InvariantEncoder(epochs=1).fit(people[NUMBERS], sensitive_features=people.site)
    with pytest.warns(UserWarning, match="east"):
        encoder.transform(later[NUMBERS], sensitive_features=later.site)
