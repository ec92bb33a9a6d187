"""Whose rows are whose, and warnings for when one subject both trains and is held out."""

import contextlib
import dataclasses

import numpy as np
import pandas as pd

from chainer_acvae.core import (
    SHIPPED_DATA,
    AcvaeError,
    Config,
    ambiguity,
    counted,
    flag,
    quoted,
    warning,
    worded,
)
from chainer_acvae.data.prepare.decide import IDENTIFIER_NAME
from chainer_acvae.data.prepare.doubts import ID_WORD
from chainer_acvae.data.readers.table import Rows
from chainer_acvae.data.schema import Split

MOST_SUSPECTS, LEAST_SUBJECTS = 20, 8
LEAST_SHARED = 0.2  # of the held-out rows


def names(rows: Rows, column: str) -> np.ndarray:
    parts = []
    for chunk in rows.chunks():
        cells = chunk[column]
        if cells.missing.any():
            raise cells.error(cells.missing.argmax(), "but every row needs a group to split by")
        codes, labels = cells.labels()
        parts.append(np.array(labels, str)[codes])
    return np.concatenate(parts)


def hashed(rows: Rows, column: str) -> np.ndarray:
    return pd.util.hash_array(names(rows, column).astype(object))


def marked(split: Split, rows: Rows, column: str | None) -> Split:
    return dataclasses.replace(split, subjects=hashed(rows, column)) if column else split


def on_both_sides(train: Split, test: Split, config: Config) -> tuple[str, ...]:
    if train.subjects is None or test.subjects is None:
        return ()
    if not (shared := len(np.intersect1d(train.subjects, test.subjects))):
        return ()
    return (
        warning(
            f"training saw {counted(shared, 'held-out value')} of {quoted(config.split_by)}, "
            "so knowing those subjects can pass for a leak."
        ),
    )


def unheeded(train: Rows, held_out: Rows, config: Config) -> tuple[str, ...]:
    """Asks for --split-by where an ignored column seems to name subjects of several rows.

    It looks at the first chunk of rows alone, so that a long file is not read again.
    """
    table, used = train.parsed.table, set(train.parsed.names)
    ignored = [name for name in table.columns if name not in used]
    is_settled = config.data in SHIPPED_DATA or config.split_by == ""
    if is_settled or not (ignored and held_out.chosen.any()):
        return ()
    suspects = sorted(ignored, key=_is_named_as_subjects, reverse=True)[:MOST_SUSPECTS]
    with contextlib.suppress(AcvaeError):  # a column may be ignored because it cannot be read
        chunk = next(table.chunks([*suspects, *config.nuisances]))
        nuisances = [chunk[name].labels(0)[0] for name in config.nuisances]
        trains, is_held = (rows.chosen[: len(nuisances[0])] for rows in (train, held_out))
        for name in suspects:
            codes = chunk[name].labels(0)[0]
            known = np.unique(codes[trains & (codes >= 0)])
            shared = np.isin(codes[is_held], known).sum()
            if len(known) < LEAST_SUBJECTS or shared <= LEAST_SHARED * is_held.sum():
                continue
            if _is_named_as_subjects(name) or any(_lies_within(codes, c) for c in nuisances):
                by_row = worded("--split-by=", "split_by=''")
                return (
                    ambiguity(
                        f"{shared:,} held-out rows share their {quoted(name)} with training "
                        "rows, so they would not show what new subjects leak. If it names "
                        f"subjects, give {flag('split_by', name)}. If the rows are independent, "
                        f"give {by_row} with no name."
                    ),
                )
    return ()


def _is_named_as_subjects(name: str) -> bool:
    return bool(IDENTIFIER_NAME.search(name) or ID_WORD.search(name))


def _lies_within(codes: np.ndarray, nuisance: np.ndarray) -> bool:
    """Whether nearly every subject has one value of the nuisance, and it is not just a copy."""
    subjects, pairs = len(np.unique(codes)), len(np.unique(np.c_[codes, nuisance], axis=0))
    return 1.5 * len(np.unique(nuisance)) <= subjects and pairs <= 1.1 * subjects
