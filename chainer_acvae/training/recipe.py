"""The settings for a user's own data, where the user names no method and no weight.

It is our addition. Its figures were chosen on validation rows of several tables.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from chainer_acvae import methods
from chainer_acvae.core import SHIPPED_DATA, WEIGHTS, AcvaeError, Config, flag
from chainer_acvae.data import Dataset, Split

STEPS, LEAST_ROWS_TO_ALIGN = 2_500, 80
STOCK_STEPS = 0.4  # of the steps, for networks that need stock Chainer, whose steps are slow
MOST_LATENT = 16  # a code so wide needs more noise before a map can match its groups
FEW_VALUES, SURVEYED_ROWS = 20, 1_000
BATCH_SIZES, LEAST_BATCHES = (16, 128), 5
IMAGES_LAMBDA = 20.0  # of Wang's experiment, whose other settings are the defaults


def is_own(data: str) -> bool:
    """A folder of IDX files stands in for MNIST, and so counts as the paper's."""
    return data not in SHIPPED_DATA and not Path(data).is_dir()


def applies(options: Mapping[str, Any]) -> bool:
    config = methods.configure(**options)
    return is_own(config.data) and not (config.weights or options.keys() & {"method", *WEIGHTS})


def for_reading(options: Mapping[str, Any]) -> Config:
    """The recipe needs the data first, and partial conditioning takes any."""
    return methods.configure(**{"cond": "partial", **options})


def completed(options: Mapping[str, Any], dataset: Dataset, blind: bool = False) -> dict[str, Any]:
    """`options` over the recipe. A `blind` model encodes without the nuisance."""
    if "cond" in options:
        blind = options["cond"] != "full"
    if dataset.schema.image_shape:
        cond = "partial" if blind or dataset.has_new_groups else "full"
        return {"cond": cond, "lambda_": IMAGES_LAMBDA, **options}
    rows, given = len(dataset.train), Config(**options)
    aligns = not (blind or dataset.has_new_groups or rows < LEAST_ROWS_TO_ALIGN)
    kind = options.get("map", "auto" if aligns else "none")
    recipe: dict[str, Any] = {"cond": "partial", "map": kind, "layers": 2}
    if dataset.schema.target and options.get("cond", "partial") == "partial":
        recipe |= _for_a_target(dataset)
    else:
        recipe |= _for_the_features(dataset, kind != "none")
    steps = float(STEPS)
    if given.network != "mlp":
        steps, recipe["layers"] = STOCK_STEPS * steps, 1
    smallest, largest = BATCH_SIZES
    recipe["batch_size"] = min(largest, max(smallest, rows // LEAST_BATCHES))
    batches = math.ceil(rows / options.get("batch_size", recipe["batch_size"]))
    recipe["epochs"] = math.ceil(steps / max(batches, LEAST_BATCHES))
    return recipe | dict(options)


def described(config: Config) -> str:
    """As settings that the user can change."""
    weights = [name for name in WEIGHTS if getattr(config, name) != getattr(Config, name)]
    names = "method", "cond", *weights, "latent", "hidden", "layers", "epochs", "map", "blur"
    shown = (flag(name, value) for name in names if (value := getattr(config, name)) is not None)
    return f"With no method or weight given, our recipe takes: {' '.join(shown)}"


def check_map(kind: str, rows: Split, has_new_groups: bool = False) -> None:
    if has_new_groups and kind != "none":
        raise AcvaeError(
            "a map serves only the groups that it was fitted to, and this run's held-out rows "
            f"have new ones; {flag('map', 'none')} with {flag('blur')} adds noise alone"
        )
    if kind == "sparing" and rows.y is None:
        raise AcvaeError(f"the sparing map needs a model that was trained with a {flag('target')}")
    if len(rows) < LEAST_ROWS_TO_ALIGN:
        raise AcvaeError(
            f"aligning needs {LEAST_ROWS_TO_ALIGN} training rows or more, not {len(rows)}"
        )


def epochs_at_once(config: Config, rows: int) -> int:
    """A small table has hundreds of short epochs, too many to print and to save one by one."""
    if config.data in SHIPPED_DATA or config.epochs <= 100:
        return 1
    return math.ceil(100 / math.ceil(rows / config.batch_size))


def _for_a_target(dataset: Dataset) -> dict[str, Any]:
    """The bottleneck keeps the target and little else, so little is left to leak."""
    schema = dataset.schema
    return {
        "method": "vib",
        "beta": 0.02,
        "lambda_": float(f"{0.01 / schema.layouts.x.columns:.1g}"),
        "latent": min(32, max(8, schema.layouts.y.features // 2)),
        "hidden": 64,
        "learning_rate": 0.002,
    }


def _for_the_features(dataset: Dataset, is_aligned: bool) -> dict[str, Any]:
    """The adversary's weight meets a sum over columns. With no map, it must do all the hiding."""
    columns = dataset.schema.layouts.x.columns
    recipe = {
        "method": "censored",
        "gamma": 0.6 if is_aligned and columns >= MOST_LATENT else 0.45,
        "lambda_": round(columns * (0.6 if is_aligned else 2.0), 1),
        "latent": min(MOST_LATENT, columns),
        "hidden": 128,
        "learning_rate": 0.001,
    }
    # Few values put the codes in sharp clusters, which a map cannot match without more noise.
    some = np.sort(dataset.train.x[:SURVEYED_ROWS], axis=0)
    values = 1 + np.count_nonzero(np.diff(some, axis=0), axis=0)
    if is_aligned and np.median(values) <= FEW_VALUES:
        recipe["blur"] = 0.4
    return recipe
