"""The audit of codes that come from anywhere, as a table's columns or as arrays."""

import dataclasses
import os
from collections.abc import Callable, Container
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from chainer_acvae.auditing.features import raw_features
from chainer_acvae.auditing.model import audit_model
from chainer_acvae.auditing.rows import Pair
from chainer_acvae.auditing.whole import DESCRIPTIONS, Options, audit_rows, bounded
from chainer_acvae.core import AcvaeError, Config, in_python, warn_of
from chainer_acvae.data import Dataset
from chainer_acvae.data.prepare import tables
from chainer_acvae.data.readers.arrays import Arrays, as_array, as_vector, check_order, table_of
from chainer_acvae.data.readers.table import Table
from chainer_acvae.training.saved import open_run


def audit_columns(
    dataset: Dataset, is_code: Callable[[str], bool], options: Options
) -> dict[str, Any]:
    """The features that are not codes are the raw ones."""
    seed = options.seed
    dataset = bounded(dataset.as_released(), seed)
    codes = {}
    descriptions = DESCRIPTIONS | {"sampled": "codes"}
    schema, x = dataset.schema, Pair(dataset.train.x, dataset.test.x)
    chosen = np.array([is_code(column.name) for column in schema.stored_features], bool)
    if not chosen.any():
        raise AcvaeError("there are no columns of codes to audit")
    for kind, mask in ("sampled", chosen), ("raw", ~chosen):
        columns = tuple(c for c, wanted in zip(schema.stored_features, mask, strict=True) if wanted)
        layout = dataclasses.replace(schema, features=columns).layouts.x
        rows = Pair(*(part[:, mask] for part in x))
        if kind == "sampled":
            codes[kind] = Pair(*map(layout.expand, rows))
        elif columns:
            codes[kind], descriptions[kind] = raw_features(rows, layout, seed)
    no_model = {"weights_sha256": None, "method": None, "held_out": "test", "predictor": None}
    return audit_rows(codes, descriptions, dataset, options) | no_model


@in_python({"leave out": "leave it out"})
def audit(
    codes: ArrayLike | os.PathLike,
    nuisance: ArrayLike | None = None,
    target: ArrayLike | None = None,
    *,
    raw: ArrayLike | None = None,
    held_out: ArrayLike | None = None,
    split_by: ArrayLike | None = None,
    kinds: dict[str, str] | None = None,
    not_missing: dict[str, str] | None = None,
    seed: int = 0,
    quick: bool = False,
    network: Callable | None = None,
) -> dict[str, Any]:
    """What new adversaries learn from any `codes`, as the content of audit.json.

    `nuisance` has a value for each row, or is a DataFrame of several. `raw` are the features
    that the codes came from. `held_out` is a mask of the rows to score on; by default a fifth.
    `split_by` has each row's subject, where one has several rows. `quick` leaves out the patient
    adversaries.

    In place of `codes` give a run's folder, with its `network` if that is your own.
    """
    if isinstance(codes, str | os.PathLike):
        if any(each is not None for each in (nuisance, target, raw, held_out, split_by, kinds)):
            raise AcvaeError("a run knows its own data, so it takes only seed, quick and network")
        options = Options(Config(seed=seed).seed, quick)
        with threadpool_limits(1):
            return audit_model(*open_run(os.fspath(codes), "cpu", network), options)
    if nuisance is None:
        raise AcvaeError("to audit codes, give their nuisance")
    rows = len(Arrays.of("codes", codes, {}).x)
    others = {"target": target, "raw": raw, "held_out": held_out, "split_by": split_by}
    check_order(codes, {"nuisance": nuisance, **others})
    named = (
        dict(nuisance.items())
        if isinstance(nuisance, pd.DataFrame)
        else {_name(nuisance, "nuisance"): nuisance}
    )
    settings: dict[str, Any] = {"nuisance": list(map(str, named)), "kinds": kinds or ()}
    settings["not_missing"] = not_missing or ()
    config = Config(**settings, data="memory", cond="partial", seed=seed)
    if target is not None:
        config = config.replace(target=_name(target, "target"))
        named[config.target] = target
    if split_by is not None:
        config = config.replace(split_by=_name(split_by, "split_by"))
        named[config.split_by] = split_by
    columns = [(str(name), as_vector(str(name), values, rows)) for name, values in named.items()]
    numbers = _columns("codes", codes, rows, {})
    columns += [*numbers, *([] if raw is None else _columns("raw", raw, rows, named))]
    measured = (
        frozenset(name for name, values in columns[len(named) :] if values.dtype.kind == "f")
        | dict(numbers).keys()
    )

    def table(mask: np.ndarray | slice = slice(None)) -> Table:
        return table_of(
            "the rows", [(name, values[mask]) for name, values in columns], frozenset(measured)
        )

    if held_out is None:
        dataset = tables.load(table(), None, config)
    else:
        mask = as_vector("held_out", held_out, rows).to_numpy()
        if mask.dtype != bool:
            raise AcvaeError("held_out must be True or False for each row")
        dataset = tables.load(table(~mask), table(mask), config)
    warn_of(dataset.notes)
    return audit_columns(dataset, dict(numbers).__contains__, Options(seed, quick))


def _name(values: ArrayLike, default: str) -> str:
    return name if isinstance(name := getattr(values, "name", None), str) else default


def _columns(
    argument: str, values: ArrayLike, rows: int, taken: Container[str]
) -> list[tuple[str, pd.Series]]:
    frame: pd.DataFrame = values
    if not isinstance(frame, pd.DataFrame):
        array = as_array(argument, values)
        frame = pd.DataFrame(array.reshape(len(array), -1))
    if len(frame) != rows:
        raise AcvaeError(f"{argument} has {len(frame):,} rows, and codes has {rows:,}")
    return [(f"{argument}[{name}]", column) for name, column in frame.items() if name not in taken]
