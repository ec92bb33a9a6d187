"""The rows that training drops for a missing value. Encoding fills them, so they are released."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from chainer_acvae.core import Config, stream
from chainer_acvae.data.prepare import convert, subjects
from chainer_acvae.data.prepare.extremes import Strays
from chainer_acvae.data.prepare.splits import HELD_OUT_SHARE
from chainer_acvae.data.prepare.survey import survey
from chainer_acvae.data.readers.table import Rows
from chainer_acvae.data.schema import Dataset, Schema, Split


@dataclass(frozen=True)
class Incomplete:
    """They are read only when they are asked for, since training has no use for them."""

    config: Config
    used: Rows  # of the data
    used_for_test: Rows | None  # of a file of test rows
    has_test_rows: bool  # whether those come from elsewhere, or are not wanted

    def __call__(self, dataset: Dataset) -> Dataset:
        train, test = dataset.train, dataset.test
        if rows := self._others(dataset.schema, self.used):
            trains, is_held = self._divided(rows, dataset)
            train, test = train.joined(rows[trains]), test.joined(rows[is_held])
        if self.used_for_test and (rows := self._others(dataset.schema, self.used_for_test)):
            test = test.joined(rows)
        for used in filter(None, [self.used, self.used_for_test]):
            used.parsed.forget()
        return dataclasses.replace(dataset, train=train, test=test)

    def _others(self, schema: Schema, used: Rows) -> Split | None:
        if used.chosen.all():
            return None
        split_by = self.config.split_by
        needed = [*self.config.nuisances, *filter(None, [split_by])]
        rows = Rows(used.parsed, survey(used.parsed, needed).usable & ~used.chosen)
        if not rows.chosen.any():
            return None
        new = {c.name: dict[str, int]() for c in (*schema.nuisances, schema.target) if c}
        strays = Strays(schema.stored_features)
        (split,) = convert.splits(schema, [rows], self.config.dtype, strays, new)
        # The model was not fitted to a group that these rows alone have.
        sizes = [len(column.categories) or np.inf for column in schema.stored_nuisances]
        known = np.flatnonzero((split.s < sizes).all(axis=1))
        return subjects.marked(split, rows, split_by)[known]

    def _divided(self, rows: Split, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """In the shares of the complete rows. A subject's rows stay on one side."""
        units = np.arange(len(rows)) if rows.subjects is None else rows.subjects
        names, unit = np.unique(units, return_inverse=True)
        draws = stream(self.config.seed, "incomplete rows").random((len(names), 2))
        is_test, is_validation = (draws[unit] < HELD_OUT_SHARE).T
        is_test = is_test & (not self.has_test_rows)
        is_held = is_validation & ~is_test if self.config.validation else is_test
        trains = ~is_test & ~is_held
        if self.config.split_by:
            complete = subjects.hashed(self.used, self.config.split_by)
            is_known = np.isin(units, complete)
            held = () if self.used_for_test else dataset.test.subjects
            trains = np.where(is_known, np.isin(units, np.asarray(dataset.train.subjects)), trains)
            is_held = np.where(is_known, np.isin(units, np.asarray(held, units.dtype)), is_held)
        return trains, is_held
