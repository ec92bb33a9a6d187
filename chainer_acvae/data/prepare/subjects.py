"""Whose rows are whose, and warnings for when one subject both trains and is held out."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from chainer_acvae.core import SHIPPED_DATA, AcvaeError, Config, counted, flag, quoted, warning
from chainer_acvae.data.prepare.decide import IDENTIFIER_NAME
from chainer_acvae.data.prepare.doubts import ID_WORD
from chainer_acvae.data.readers.table import Rows
from chainer_acvae.data.schema import Split

MOST_SUSPECTS, LEAST_SUBJECTS = 20, 8
LEAST_SHARED = 0.2  # of the held-out rows


def names(rows: Rows, column: str) -> np.ndarray:
    parts, table = [], dataclasses.replace(rows.table, memory=None)
    table.require([column], f" for {flag('split_by')}")
    for chunk in Rows(table, rows.chosen).chunks([column]):
        codes, labels = (cells := chunk[column]).labels()
        if cells.missing.any():
            raise cells.error(cells.missing.argmax(), "but every row needs a group to split by")
        parts.append(np.array(labels, str)[codes])
    return np.concatenate(parts)


def marked(split: Split, subjects: np.ndarray) -> Split:
    return dataclasses.replace(split, subjects=pd.util.hash_array(subjects.astype(object)))


def on_both_sides(train: Split, test: Split, config: Config) -> tuple[str, ...]:
    assert train.subjects is not None and test.subjects is not None
    if not (shared := len(np.intersect1d(train.subjects, test.subjects))):
        return ()
    return (
        warning(
            f"training saw {counted(shared, 'held-out value')} of {quoted(config.split_by)}, "
            "so knowing those subjects can pass for a leak."
        ),
    )


def unheeded(
    train: Rows, held_out: Rows, ignored: Sequence[str], config: Config
) -> tuple[str, ...]:
    """Offers --split-by for an ignored column that seems to name subjects of several rows.

    It looks at the first chunk of rows alone, so that a long file is not read again.
    """
    if config.data in SHIPPED_DATA or not (ignored and held_out.chosen.any()):
        return ()
    suspects = sorted(ignored, key=_is_named_as_subjects, reverse=True)[:MOST_SUSPECTS]
    table = dataclasses.replace(train.table, memory=None, verbatim=frozenset(suspects))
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
                return (
                    warning(
                        f"{shared:,} held-out rows share their {quoted(name)} with training "
                        "rows, so knowing a subject can pass for a leak. If it names subjects, "
                        f"give {flag('split_by', name)}."
                    ),
                )
    return ()


def _is_named_as_subjects(name: str) -> bool:
    return bool(IDENTIFIER_NAME.search(name) or ID_WORD.search(name))


def _lies_within(codes: np.ndarray, nuisance: np.ndarray) -> bool:
    """Whether nearly every subject has one value of the nuisance, and it is not just a copy."""
    subjects, pairs = len(np.unique(codes)), len(np.unique(np.c_[codes, nuisance], axis=0))
    return 1.5 * len(np.unique(nuisance)) <= subjects and pairs <= 1.1 * subjects
