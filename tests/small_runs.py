"""Runs of a few steps, in memory, on made-up rows."""

from string import ascii_lowercase

import numpy as np

from chainer_acvae import methods
from chainer_acvae.core import to_host
from chainer_acvae.data import Column, Dataset, Schema, Split
from chainer_acvae.training.loop import Training


def made_up(dtype, rows=23, continuous=False, categories=(3, 11)):
    """Every kind of column. 23 rows leave a short last batch."""
    rng = np.random.default_rng(0)

    def variable(name, size):
        if not size:
            return Column(name, "gaussian"), rng.normal(size=rows)
        return Column(name, "categorical", tuple(ascii_lowercase[:size])), rng.integers(
            size, size=rows
        )

    features = [(Column(f"b{i}", "bernoulli"), rng.random(rows)) for i in range(9)]
    features += [variable(f"x{i}", size) for i, size in enumerate((0, 0, 0, *categories))]
    (s, s_values), (y, y_values) = (
        variable("s", 3 * (not continuous)),
        variable("y", 2 * (not continuous)),
    )
    columns, values = zip(*features, strict=True)
    split = Split(*(np.stack(v, axis=1).astype(dtype) for v in (values, [s_values], [y_values])))
    return Dataset(Schema(nuisance=s, target=y, features=columns), split, split)


def trained(dataset, **options):
    small = {"hidden": 17, "latent": 4, "batch_size": 10, "epochs": 3, "device": "cpu"}
    training = Training(methods.configure(**small | options), dataset)
    training.run()
    return training


def assert_same_bits(first, second):
    assert first.history == second.history
    state, other = first.state(), second.state()
    assert state.keys() == other.keys()
    for name in state:
        assert to_host(state[name]).tobytes() == to_host(other[name]).tobytes(), name


def assert_engines_agree(dataset, **options):
    fused, stock = (trained(dataset, engine=engine, **options) for engine in ("fused", "stock"))
    assert (fused.method.engine.name, stock.method.engine.name) == ("fused", "stock")
    assert_same_bits(fused, stock)
    return fused
