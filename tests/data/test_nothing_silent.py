"""Ways in which rows, identifiers or the nuisance could slip by unnoticed."""

import numpy as np
import pandas as pd
import pytest

import chainer_acvae


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=60), "note": "ok", "site": ["n", "s"] * 30, "last": "ok"}
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def trained(people, tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    people.to_csv(folder / "people.csv", index=False)
    sizes = {"hidden": 4, "latent": 2, "epochs": 1, "cond": "partial"}
    data = {"data": folder / "people.csv", "nuisance": "site", "ignore": "note,last"}
    chainer_acvae.train(folder, **sizes, **data)
    return folder


@pytest.mark.parametrize(
    ("column", "rows"), [("note", [10, 40]), ("note", [10, 11]), ("last", [58])]
)
def test_stray_quotes_never_swallow_rows(refused, people, trained, tmp_path, column, rows):
    marked = people.copy()
    marked.loc[rows, column] = "QUOTE"
    (tmp_path / "t.csv").write_text(marked.to_csv(index=False).replace("QUOTE", '"').rstrip())
    error = refused("encode", trained, tmp_path / "t.csv", "-o", tmp_path / "z.csv")
    assert f"row {rows[0] + 2}:" in error and "quote" in error


def test_a_note_of_several_lines_is_one_cell(acvae, people, trained, tmp_path):
    people.assign(note="Dear all,\nwell done").to_csv(tmp_path / "t.csv", index=False)
    assert "60 rows" in acvae("encode", trained, tmp_path / "t.csv", "-o", tmp_path / "z.csv")


def test_a_skipped_blank_row_is_reported(acvae, people, trained, tmp_path):
    people.drop(index=7).reindex(range(60)).to_csv(tmp_path / "t.csv", index=False)
    printed = acvae("encode", trained, tmp_path / "t.csv", "-o", tmp_path / "z.csv")
    assert "1 blank row" in printed and "59 rows" in printed


def test_rows_sent_singly_do_not_share_their_noise(people, trained):
    model = chainer_acvae.load(trained)
    model.method.nets["encoder"].l2.W.array[...] = 0  # every row now has the same posterior
    assert len({model.encode(people[n : n + 1], seed=0).tobytes() for n in range(20)}) == 20
    np.testing.assert_array_equal(model.encode(people, seed=0), model.encode(people, seed=0))


def test_long_identifiers_survive_a_null(acvae, people, trained, tmp_path):
    numbers = [2**60 + n for n in range(59)]
    people.assign(id=pd.array([*numbers, None], "Int64")).to_parquet(tmp_path / "t.parquet")
    acvae("encode", trained, tmp_path / "t.parquet", "--keep=id", "-o", tmp_path / "z.npz")
    assert np.load(tmp_path / "z.npz")["id"].tolist() == [*map(str, numbers), ""]


def test_weights_with_a_unit_are_not_categories(refused, people, tmp_path):
    people.assign(a=[f"{50 + n % 30}kg" for n in range(60)]).to_csv(tmp_path / "t.csv", index=False)
    flags = "--data", tmp_path / "t.csv", "--nuisance=site", "--out", tmp_path / "run"
    assert "'50kg'" in refused("train", *flags)


def test_the_file_may_follow_the_flags(acvae, trained, tmp_path):
    acvae("transfer", trained, "--to", "n", trained / "people.csv", "-o", tmp_path / "n.csv")
    assert pd.read_csv(tmp_path / "n.csv")["site"].tolist() == ["n"] * 60


def test_the_transformer_does_not_read_the_sensitive_column(people):
    table = people[["a", "site"]]
    encoder = chainer_acvae.InvariantEncoder(epochs=1, mean=True, random_state=0)
    codes = encoder.fit_transform(table, sensitive_features=table["site"])
    np.testing.assert_array_equal(encoder.transform(table.assign(site="n")), codes)
