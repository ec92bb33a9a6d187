"""Where an estimator's nuisances are: among the columns of X, or beside it."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from chainer_acvae.core import AcvaeError

NUISANCE = "sensitive_features"  # no column of X is likely to have this name

Rows: TypeAlias = np.ndarray | pd.DataFrame


def nuisances_of(x: Rows, given: Any, named: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """By the model's name for each: its values, and the column of X that holds it, if any."""
    if (given is None) == (named is None):
        raise AcvaeError(
            "fit needs sensitive_features (in a Pipeline, STEP__sensitive_features), or else "
            "nuisance to name columns of X; but not both"
        )
    available = list(x.columns) if isinstance(x, pd.DataFrame) else range(x.shape[1])
    if given is None:
        labels = list(named) if np.ndim(named) else [named]
        if absent := [label for label in labels if label not in available]:
            raise AcvaeError(f"X has no column {absent[0]!r} for nuisance")
        given = column_of(x, labels)
    else:
        given = given.to_pandas() if hasattr(given, "to_pandas") else given
        labels = list(getattr(given, "columns", [getattr(given, "name", None)]))
        labels = [label if isinstance(label, str) else None for label in labels]
    count = np.shape(given)[1] if np.ndim(given) == 2 else 1
    labels = labels if len(labels) == count else [None] * count
    names = [
        label if isinstance(label, str) else f"{NUISANCE}{n}" for n, label in enumerate(labels)
    ]
    if count == 1:
        names = [NUISANCE]
    columns = {n: label for n, label in zip(names, labels, strict=True) if label in available}
    return by_name(given, names), columns


def by_name(values: Any, names: list[str]) -> dict[str, Any]:
    if len(names) == 1:
        return {names[0]: values}
    frame = pd.DataFrame(values)
    if set(names) <= set(frame.columns):
        return {name: frame[name] for name in names}
    if frame.shape[1] != len(names):
        raise AcvaeError(f"sensitive_features needs a column for each of {', '.join(names)}")
    return {name: frame.iloc[:, place] for place, name in enumerate(names)}


def column_of(x: Rows, label: Any) -> Rows:
    return x[label] if isinstance(x, pd.DataFrame) else x[:, label]


def without(x: Rows, labels: Iterable[Any]) -> Rows:
    if not (labels := list(labels)):
        return x
    return x.drop(columns=labels) if isinstance(x, pd.DataFrame) else np.delete(x, labels, axis=1)
