import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from chainer_acvae import AcvaeError
from chainer_acvae import data as datasets
from chainer_acvae.core.config import Config
from chainer_acvae.data import Schema

UCI = datasets.SHIPPED / "uci"


@pytest.fixture(scope="module")
def adult():
    return datasets.load(Config(data="adult", dtype="float64"))


def test_adult_is_what_pandas_makes_of_the_published_files(adult):
    options = {"header": None, "skipinitialspace": True, "na_values": "?", "comment": "|"}
    train, test = (pd.read_csv(UCI / f"adult.{n}.gz", **options).dropna() for n in ("data", "test"))
    assert (len(adult.train), len(adult.test)) == (30_162, 15_060)
    numbers, labels = [0, 2, 4, 10, 11, 12], [1, 3, 5, 6, 7, 8, 13]
    for frame, split in ((train, adult.train), (test, adult.test)):
        scaled = (frame[numbers] - train[numbers].mean()) / train[numbers].std(ddof=0)
        codes = [np.searchsorted(np.unique(train[n]), frame[n].to_numpy()) for n in labels]
        np.testing.assert_allclose(split.x, np.column_stack([scaled, *codes]), atol=1e-12)
        np.testing.assert_array_equal(split.s[:, 0], frame[9] == "Male")
        np.testing.assert_array_equal(split.y[:, 0], frame[14].str.startswith(">"))
    assert "2,399" in adult.notes[0] and "32,561" in adult.notes[0]


def test_german_protects_age_over_25_and_tests_on_the_last_rows():
    german = datasets.load(Config(data="german"))
    frame = pd.read_csv(UCI / "german.data.gz", sep=" ", header=None)
    for rows, split in ((frame[:800], german.train), (frame[800:], german.test)):
        np.testing.assert_array_equal(split.s[:, 0], rows[12] > 25)
        np.testing.assert_array_equal(split.y[:, 0], rows[20] == 1)
    names = [column.name for column in german.schema.features]
    assert len(names) == 19 and not {"age", "age-over-25", "credit"} & set(names)


def test_german_by_sex_has_the_majority_shares_of_moyers_table():
    german = datasets.load(Config(data="german", nuisance="sex"))
    status = pd.read_csv(UCI / "german.data.gz", sep=" ", header=None)[8]
    men = np.concatenate([german.train.s[:, 0], german.test.s[:, 0]])
    np.testing.assert_array_equal(men, status.isin(["A91", "A93", "A94"]))
    assert (german.test.s.sum() / 200, german.test.y.sum() / 200) == pytest.approx((0.725, 0.695))
    assert {"age", "personal-status"} <= {column.name for column in german.schema.features}


def test_validation_divides_the_training_rows_and_fits_on_the_rest():
    whole = datasets.load(Config(data="german", dtype="float64"))
    tuning = datasets.load(Config(data="german", dtype="float64", validation=True))

    def amounts(dataset, *splits):
        place = [column.name for column in dataset.schema.stored_features].index("amount")
        column = dataset.schema.stored_features[place]
        stored = np.concatenate([split.x[:, place] for split in splits])
        return np.sort(np.rint(stored * column.scale + column.mean))

    assert (len(tuning.train), len(tuning.test)) == (640, 160)
    np.testing.assert_array_equal(
        amounts(tuning, tuning.train, tuning.test), amounts(whole, whole.train)
    )
    gaussian = tuning.train.x[:, 3:8]
    np.testing.assert_allclose([gaussian.mean(0), gaussian.std(0) - 1], 0, atol=1e-12)


def test_mnist_is_its_bytes_over_255_and_its_first_schema_still_fits():
    mnist = datasets.load(Config())
    for split, name in ((mnist.train, "train"), (mnist.test, "t10k")):
        images, labels = (
            gzip.decompress((datasets.SHIPPED / f"mnist/{name}-{part}-ubyte.gz").read_bytes())
            for part in ("images-idx3", "labels-idx1")
        )
        assert np.array_equal(split.x.ravel(), np.frombuffer(images[16:], "u1") / np.float32(255))
        assert np.array_equal(split.s[:, 0], np.frombuffer(labels[8:], "u1"))
    label = {"name": "label", "kind": "categorical", "categories": list("0123456789")}
    stored = {"nuisance": label, "target": None, "features": [], "image_shape": [28, 28]}
    assert Schema.from_json(stored) == mnist.schema


def test_the_command_starts_without_the_table_libraries():
    code = "import sys, chainer_acvae.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "chainer_acvae.data.readers.idx" in modules.split()
    assert not {"pandas", "pyarrow", "sklearn"} & set(modules.split())


def test_shipped_data_bring_their_own_test_set():
    with pytest.raises(AcvaeError, match="--test-data"):
        datasets.load(Config(data="adult", test_data="other.csv"))
