"""The tables of Moyer et al., which ship with the package: training rows, test rows and roles."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from chainer_acvae.core import Config
from chainer_acvae.data.readers.table import Table, in_memory

FOLDER = Path(__file__).parents[1] / "public" / "uci"
ADULT_COLUMNS = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country income"
)
GERMAN_COLUMNS = (
    "checking-account duration credit-history purpose amount savings employment instalment-rate "
    "personal-status other-debtors residence property age other-plans housing credits job "
    "dependants telephone foreign-worker credit"
)
GERMAN_TEST_ROWS = 200
GERMAN_WOMEN = ("A92", "A95")  # the values of personal-status that stand for a woman


def adult(config: Config) -> tuple[Table, Table, Config]:
    train = in_memory("adult.data", _read("adult.data", ADULT_COLUMNS, ","))
    test = in_memory("adult.test", _read("adult.test", ADULT_COLUMNS, ",", skip_rows=1))
    return train, test, _with_roles(config, "sex", "income")


def german(config: Config) -> tuple[Table, Table, Config]:
    content = _read("german.data", GERMAN_COLUMNS, " ")
    credit = np.where(content["credit"].to_numpy() == 1, "good", "bad")
    content = content.drop_columns("credit").append_column("credit", pa.array(credit))
    if config.nuisance in (None, "age-over-25"):
        older = np.where(content["age"].to_numpy() > 25, "yes", "no")
        content = content.drop_columns("age").append_column("age-over-25", pa.array(older))
    if config.nuisance == "sex":
        # personal-status stays an input, as in the first author's code, though it gives sex away.
        women = np.isin(content["personal-status"].to_numpy(), GERMAN_WOMEN)
        content = content.append_column("sex", pa.array(np.where(women, "female", "male")))
    train = in_memory("german.data", content[:-GERMAN_TEST_ROWS])
    test = in_memory("german.data", content[-GERMAN_TEST_ROWS:])
    return train, test, _with_roles(config, "age-over-25", "credit")


def _read(name: str, columns: str, separator: str, skip_rows: int = 0) -> pa.Table:
    options = csv.ReadOptions(column_names=columns.split(), skip_rows=skip_rows, use_threads=False)
    return csv.read_csv(FOLDER / f"{name}.gz", options, csv.ParseOptions(delimiter=separator))


def _with_roles(config: Config, nuisance: str, target: str) -> Config:
    return config.replace(nuisance=config.nuisance or nuisance, target=config.target or target)
