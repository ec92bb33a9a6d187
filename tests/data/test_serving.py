"""encode, decode, transfer and predict, from Python and from the command line."""

import csv
import re

import numpy as np
import pandas as pd
import pytest

import chainer_acvae
from chainer_acvae import AcvaeError, Model, methods
from chainer_acvae.core.config import Config
from chainer_acvae.data import Column, Schema
from chainer_acvae.data.readers import table

FEATURES = ["height", "colour", "smoker", "visits"]
COLOURS, SITES = ["blue", "green", "red"], ["north", "south", "west"]


def forward(model, network, inputs):
    """A network with one hidden layer, in plain NumPy."""
    (w1, b1), (w2, b2) = ((a.W.array, a.b.array) for a in model.method.nets[network].children())
    return np.tanh(inputs @ w1.T + b1) @ w2.T + b2


def posterior(model, people):
    height, _, _, visits = model.schema.features
    inputs = [
        people.smoker == "yes",
        (people.height - height.mean) / height.scale,
        (people.visits - visits.mean) / visits.scale,
        *(people.colour == colour for colour in COLOURS),
        *(people.site == site for site in SITES if model.config.cond == "full"),
    ]
    return np.split(forward(model, "encoder", np.column_stack(inputs)), 2, axis=1)


@pytest.fixture
def full(trained):
    return trained(cond="full")


@pytest.fixture
def vib(trained):
    return trained(method="vib")


def test_codes_are_the_posterior_means_or_samples_round_them(full, people):
    model = chainer_acvae.load(full)
    mean, ln_var = posterior(model, people)
    np.testing.assert_allclose(model.encode(people, mean=True), mean, atol=1e-5)
    sampled = model.encode(pd.concat([people] * 100)).reshape(100, 60, 3)
    noise = (sampled - mean) / np.exp(ln_var / 2)
    standard_error = noise.size**-0.5
    assert abs(noise.mean()) < 4 * standard_error and abs(noise.std() - 1) < 4 * standard_error
    assert not np.array_equal(model.encode(people), model.encode(people, seed=1))


def test_every_form_of_the_same_rows_gives_the_same_codes(full, people, monkeypatch):
    model = chainer_acvae.load(full)
    expected = model.encode(people, seed=5)
    for x, s in (
        (people.iloc[:, ::-1], None),
        (people[FEATURES].astype("category"), people.site),
        (people[FEATURES].convert_dtypes(), people[["site"]]),
        (people.assign(site="south"), people.site.tolist()),
        (people[FEATURES].to_numpy(), people.site.to_numpy()),
    ):
        np.testing.assert_array_equal(model.encode(x, s, seed=5), expected)
    monkeypatch.setattr(table, "rows_at_once", lambda columns: 7)
    np.testing.assert_allclose(model.encode(people, seed=5), expected, atol=1e-6)


def test_transfer_decodes_in_the_users_columns_and_units(full, people):
    model, people = chainer_acvae.load(full), people.set_axis(people.index + 100)
    z = posterior(model, people)[0]
    outputs = forward(model, "decoder", np.c_[z, np.tile([0, 0, 1], (60, 1))])
    height, _, _, visits = model.schema.features
    expected = pd.DataFrame(
        {
            "height": height.mean + height.scale * outputs[:, 1],
            "colour": np.array(COLOURS)[outputs[:, 5:].argmax(axis=1)],
            "smoker": np.where(outputs[:, 0] > 0, "yes", "no"),
            "visits": visits.mean + visits.scale * outputs[:, 2],
            "site": "west",
        },
        people.index,
    )
    moved = model.transfer(people, to="west", mean=True)
    pd.testing.assert_frame_equal(moved, expected, atol=1e-4, rtol=0)
    decoded = model.decode(pd.DataFrame(z, people.index), "west")
    pd.testing.assert_frame_equal(decoded, expected[FEATURES], atol=1e-4, rtol=0)


@pytest.mark.usefixtures("one_noise")
def test_a_continuous_nuisance_and_target_keep_their_units(trained, people, saved, acvae, tmp_path):
    path = trained(method="vib", nuisance="height", target="visits", kinds=("visits=gaussian",))
    model, z = chainer_acvae.load(path), np.eye(3)
    height, visits = model.schema.nuisance, model.schema.target
    outputs = forward(model, "decoder", np.c_[z, np.full(3, (190.1 - height.mean) / height.scale)])
    assert list(model.decode(z, 190.1).colour) == [COLOURS[n] for n in outputs[:, 2:5].argmax(1)]
    expected = forward(model, "predictor", model.encode(people))[:, 0] * visits.scale + visits.mean
    np.testing.assert_allclose(model.predict(people), expected, atol=1e-5)
    acvae("transfer", path, saved(people), "--to", 190.1, "-o", tmp_path / "moved.csv")
    assert set(pd.read_csv(tmp_path / "moved.csv").height) == {190.1}


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".npz"])
def test_encode_writes_a_code_per_row_and_keeps_identifiers(full, people, saved, acvae, suffix):
    path = saved(people.iloc[:, ::-1])
    out = path.with_name("codes" + suffix)
    printed = acvae("encode", full, path, "-o", out, "--keep", "id", "--seed", 3)
    assert "60 rows" in printed and "Warning" not in printed
    if suffix == ".npz":
        with np.load(out) as arrays:
            ids, z = arrays["id"], arrays["z"]
    else:
        options = {"sep": "\t" if suffix == ".tsv" else ",", "dtype": {"id": str}}
        codes = pd.read_parquet(out) if suffix == ".parquet" else pd.read_csv(out, **options)
        assert list(codes) == ["id", "z0", "z1", "z2"]
        ids, z = codes.pop("id"), codes.to_numpy("float32")
    assert list(ids) == list(people.id)
    np.testing.assert_array_equal(z, chainer_acvae.load(full).encode(people, seed=3))


def test_means_come_with_a_warning(full, people, saved, acvae, tmp_path):
    printed = acvae("encode", full, saved(people), "-o", tmp_path / "codes.csv", "--mean")
    assert "Warning" in printed and "means" in printed
    expected = posterior(chainer_acvae.load(full), people)[0]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "codes.csv"), expected, atol=1e-5)


@pytest.mark.usefixtures("one_noise")
def test_an_incomplete_row_is_filled_and_reported(full, people, saved, acvae, tmp_path):
    model, holed = chainer_acvae.load(full), people.copy()
    holed.loc[2, "height"], people.loc[2, "height"] = np.nan, model.schema.features[0].mean
    with pytest.warns(UserWarning, match="height 1"):
        np.testing.assert_array_equal(model.encode(holed), model.encode(people))
    printed = acvae("encode", full, saved(holed), "-o", tmp_path / "codes.csv")
    assert "height 1" in printed and "60 rows" in printed


@pytest.mark.usefixtures("one_noise")
def test_predict_and_transfer_need_no_nuisance_if_the_encoder_does_not(vib, people, saved, acvae):
    model, path = chainer_acvae.load(vib), saved(people[["id", *FEATURES[::-1]]])
    acvae("predict", vib, path, "-o", path.with_name("predicted.csv"), "--mean")
    predicted = pd.read_csv(path.with_name("predicted.csv"))
    logits = forward(model, "predictor", posterior(model, people)[0])
    rich = 1 / (1 + np.exp(logits[:, 0] - logits[:, 1]))
    np.testing.assert_allclose(predicted[["p(<=50K)", "p(>50K)"]], np.c_[1 - rich, rich], atol=1e-6)
    labels = list(np.where(rich > 0.5, ">50K", "<=50K"))
    assert (
        list(predicted.predicted_income)
        == labels
        == list(model.predict(people[FEATURES], mean=True))
    )
    acvae("transfer", vib, path, "--to", "west", "--keep", "id", "-o", path.with_name("moved.csv"))
    moved = pd.read_csv(path.with_name("moved.csv"), dtype={"id": str})
    assert list(moved) == ["id", *FEATURES[::-1]]
    pd.testing.assert_frame_equal(moved[FEATURES], model.transfer(people[FEATURES], to="west"))


def test_text_that_a_spreadsheet_would_run_stays_text(full, people, saved, acvae, tmp_path):
    texts = ["=1+1", "@SUM(A1)", "+cmd|x", "-a", "007", "-5", "NA", 'a "b", c']
    path = saved(people[:8].assign(**{"=name": texts}))
    for name in ("codes.csv", "codes.parquet"):
        acvae("encode", full, path, "-o", tmp_path / name, "--keep", "=name")
    with (tmp_path / "codes.csv").open(newline="") as file:
        first_column = [row[0] for row in csv.reader(file)]
    assert first_column == ["'=name", *("'" + text for text in texts[:4]), *texts[4:]]
    assert list(pd.read_parquet(tmp_path / "codes.parquet")["=name"]) == texts


def test_a_refusal_loses_nothing(full, people, saved, refused, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "rows_at_once", lambda columns: 7)
    people = people.assign(height=people.height.astype(str).mask(people.index == 50, "tall"))
    path, out = saved(people), saved("earlier codes", "codes.csv")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert "row 52: 'height'" in refused("encode", full, path, "-o", out)
    assert str(path) in refused("encode", full, path, "-o", path)
    assert "absent" in refused("encode", full, path, "-o", tmp_path / "absent" / "codes.csv")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("command", "renamed", "message"),
    [
        (["encode"], {"height": "Height "}, "'height'.*'Height'"),
        (["encode"], {"site": "sites"}, "nuisance.*'site'"),
        (["encode", "--keep", "ID"], {}, "'ID'.*--keep.*'id'"),
        (["encode", "--keep", "z0"], {"id": "z0"}, "'z0'"),
        (["encode", "-o", "codes.xlsx"], {}, "parquet.*codes.xlsx"),
        (["predict"], {}, "predictor"),
        (["transfer"], {}, "--to"),
        (["transfer", "--to", "nort"], {}, "--to.*'nort'.*'north'"),
    ],
)
def test_bad_commands_are_refused(full, people, saved, refused, command, renamed, message):
    path = saved(people.rename(columns=renamed))
    error = refused(command[0], full, path, "-o", path.with_name("o.csv"), *command[1:])
    assert re.search(message, error)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, f: m.encode(np.zeros((5, 3)), "west"), " 3 columns.* 4"),
        (lambda m, f: m.encode(np.zeros(4), "west"), r"\(4,\)"),
        (lambda m, f: m.encode(f[:0]), r"\(0, 7\)"),
        (lambda m, f: m.encode([[1, 2], [3]]), "rectangular"),
        (lambda m, f: m.encode(f, ["west"] * 3), "60 rows.*3,"),
        (lambda m, f: m.encode(f.assign(height=np.inf)), "'height'.*finite"),
        (lambda m, f: m.encode(f, seed=-1), "seed"),
        (lambda m, f: m.decode(np.zeros((2, 4)), "west"), r"shape \(N, 3\)"),
        (lambda m, f: m.decode(np.full((2, 3), np.nan), "west"), "z .*finite"),
        (lambda m, f: m.decode(np.zeros((2, 3))), "'site'"),
        (lambda m, f: m.transfer(f, to=None), "to .*'site'"),
    ],
)
def test_bad_calls_are_refused(full, people, call, message):
    with pytest.raises(AcvaeError, match=message):
        call(chainer_acvae.load(full), people)


def image_model(cond):
    schema = Schema(Column("label", "categorical", ("3", "7")), image_shape=(4, 5))
    config = Config(cond=cond, hidden=8, latent=3, device="cpu")
    return Model(methods.build(config, schema.layouts), schema)


@pytest.mark.usefixtures("one_noise")
def test_images_are_taken_flat_or_square_as_bytes_or_floats(acvae, tmp_path):
    model, rng = image_model("full"), np.random.default_rng(0)
    images, labels = rng.integers(256, size=(6, 4, 5), dtype=np.uint8), np.array([3, 7] * 3)
    flat = images.reshape(6, 20)
    z = forward(model, "encoder", np.c_[flat / 255, labels == 3, labels == 7])[:, :3]
    for x in (images, flat, images / 255, flat / 255, flat.tolist(), pd.DataFrame(flat)):
        np.testing.assert_allclose(model.encode(x, labels, mean=True), z, atol=1e-6)
    binary = images > 127
    np.testing.assert_array_equal(
        model.encode(binary.astype("u1"), 3), model.encode(binary * 1.0, 3)
    )

    sevens = 1 / (1 + np.exp(-forward(model, "decoder", np.c_[z, np.zeros(6), np.ones(6)])))
    np.testing.assert_allclose(model.decode(z, 7), sevens, atol=1e-6)
    np.testing.assert_allclose(
        model.transfer(flat / 255, labels, to=7, mean=True), sevens, atol=1e-6
    )
    model.save(tmp_path / "model.h5")
    np.savez(tmp_path / "images.npz", x=images, s=labels)
    files = [tmp_path / "model.h5", tmp_path / "images.npz", "-o", tmp_path / "sevens.npz"]
    acvae("transfer", *files, "--to", 7, "--mean")
    with np.load(tmp_path / "sevens.npz") as moved:
        assert moved["x"].dtype == np.uint8 and list(moved["s"]) == [7] * 6
        np.testing.assert_allclose(moved["x"], 255 * sevens.reshape(6, 4, 5), atol=0.501)


def test_bad_images_are_refused():
    model = image_model("basic")
    with pytest.raises(AcvaeError, match="0..255.* 254.5"):
        model.encode(np.full((2, 20), 254.5))
    with pytest.raises(AcvaeError, match=r"\(N, 4, 5\).*\(2, 5, 4\)"):
        model.encode(np.zeros((2, 5, 4)))
    with pytest.raises(AcvaeError, match="cond='basic'"):
        model.transfer(np.zeros((2, 20)), to=3)
