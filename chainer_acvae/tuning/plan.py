"""Which models a search trains, and which maps it tries on each."""

import dataclasses
import math
from typing import Any

from chainer_acvae import methods
from chainer_acvae.aligning.choice import equalising_maps
from chainer_acvae.core import WEIGHTS, Config
from chainer_acvae.data import Dataset
from chainer_acvae.engines.kernels.portable import keeps_denormals
from chainer_acvae.training.recipe import STOCK_STEPS

SHARED = {"hidden": 64, "layers": 2, "batch_size": 128, "learning_rate": 0.003}
SEARCHED = ("method", "cond", *WEIGHTS, "k", "epochs", "latent", *SHARED)
# vib's beta, its lambda times the number of columns, and any other setting
BOTTLENECKS: tuple[tuple[float, float, dict[str, int]], ...] = (
    (0.003, 0.01, {}),
    (0.001, 0.003, {}),
    (0.01, 0.01, {}),
    (0.003, 0.003, {"layers": 1}),
)


def trials(given: Config, dataset: Dataset, steps: int, blind: bool) -> list[Config]:
    """`dataset` holds out validation rows. A weight that meets a sum over columns is scaled."""
    schema, rows = dataset.schema, len(dataset.train)
    columns, options = schema.layouts.x.columns, list[dict[str, Any]]()
    cond = "partial" if blind else "full"
    perceptrons = given.network == "mlp"
    if schema.target:
        latent = min(32, max(8, len(schema.target.categories) // 2))
        for beta, weight, more in BOTTLENECKS if perceptrons else BOTTLENECKS[::2]:
            lambda_ = float(f"{weight / columns:.1g}")
            options.append({"method": "vib", "beta": beta, "lambda_": lambda_, **more})
        options.append({"method": "xie", "lambda_": 1.0})
        if schema.layouts.s.is_groups and perceptrons:
            options.append({"method": "vfae", "alpha": 3.0 * columns, "lambda_": 30.0 * columns})
        # Few dimensions can be aligned exactly, and their bound is tight. The last only predicts.
        predicting = {"method": "xie", "lambda_": 0.0, "cond": cond, "learning_rate": 0.001}
        options += [options[0] | {"latent": 2}, predicting | {"latent": 1}]
    else:
        latent = min(16, schema.layouts.x.features)
        options += [
            {"method": "censored", "cond": cond, "gamma": 0.1},
            {"method": "censored", "cond": cond, "gamma": 0.5, "lambda_": columns},
            {"method": "censored", "gamma": 0.1, "lambda_": 3 * columns},
            {"method": "invariant", "lambda_": 0.1},
        ]
        if latent > 2:
            options.append(options[0] | {"latent": 2})
    fixed = {k: v for k, v in dataclasses.asdict(given).items() if k not in SEARCHED}
    fixed |= {"cond": "partial", "latent": latent, "validation": True, **SHARED}
    if not perceptrons:
        steps, fixed["layers"] = math.ceil(STOCK_STEPS * steps), 1
    return [methods.configure(**fixed | each, epochs=epochs_for(steps, rows)) for each in options]


def on_fastest_engine(config: Config) -> Config:
    """Portable replays its steps, which for these small networks is several times as fast."""
    if not is_shipped():
        return methods.on_usable_engine(config).replace(engine="stock")
    serves = config.network == "mlp" and config.dtype == "float32" and keeps_denormals()
    return config.replace(engine="portable") if serves else config


def is_shipped() -> bool:
    """Whether every method's code is as it ships. A worker would not see a patch made here."""
    return all(methods.is_tied(Config(method=name)) for name in methods.METHODS)


def maps(trial: Config, dataset: Dataset, blind: bool) -> tuple[str, ...]:
    if blind:
        return ("none",)
    sparing = ["sparing"] if dataset.schema.target else []
    return "none", *sparing, *equalising_maps(len(dataset.train), trial.latent)


def epochs_for(steps: int, rows: int) -> int:
    return math.ceil(steps / steps_per_epoch(rows))


def steps_per_epoch(rows: int) -> int:
    return math.ceil(rows / SHARED["batch_size"])
