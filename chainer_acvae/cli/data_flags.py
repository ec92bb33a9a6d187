"""The flags of `acvae train` that say what to train on. One that is not given must be None."""

from typing import Any

from chainer_acvae.config import CHOICES


def add_data_flags(group: Any) -> None:
    group.add_argument(
        "--data",
        metavar="FILE",
        help="mnist (default), adult, german; a CSV, TSV, Parquet, .npz or HDF5 file; "
        "or a folder of IDX files",
    )
    group.add_argument("--nuisance", metavar="COLUMN", help="what the codes should not show")
    group.add_argument(
        "--target", metavar="COLUMN", help="what a supervised method predicts; never an input"
    )
    group.add_argument(
        "--ignore",
        action="extend",
        nargs="+",
        metavar="COLUMNS",
        help="columns to leave out, such as identifiers: id,name or 'note*'",
    )
    group.add_argument(
        "--kind",
        dest="kinds",
        action="extend",
        nargs="+",
        metavar="COLUMN=KIND",
        help="choose a column's likelihood: bernoulli, gaussian or categorical",
    )
    group.add_argument(
        "--missing",
        choices=CHOICES["missing"],
        help="drop a row that lacks a feature (default), or fill in the mean or commonest category",
    )
    group.add_argument(
        "--test-data", metavar="FILE", help="the test set (default: 20%% of the rows, by --seed)"
    )
    group.add_argument(
        "--validation",
        action="store_true",
        default=None,
        help="for tuning: measure on 20%% of the training rows, and leave the test set unused",
    )
