"""The settings and inputs of the committed cases. The recorder adds what they expect."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import RandomState  # its streams are frozen across NumPy versions

from parity.cases.extremes import driven_to
from parity.cases.files import Case
from parity.reference.architecture import Settings, layer_shapes, layout, outputs
from parity.reference.operations import Array, Layout, Tensors

DTYPES = ("float64", "float32")
ROWS, LATENT = 6, 4
# No two sizes are equal, so that a transposed or misplaced array cannot fit by luck.
SMALL: dict[str, Any] = {
    "kind": "training",
    "method": "censored",
    "cond": "full",
    "lambda": 0.0,
    "gamma": 1.0,
    "beta": 0.0,
    "alpha": 0.0,
    "k": 1,
    "latent": LATENT,
    "hidden": 5,
    "layers": 1,
    "x": layout(bernoulli=9),
    "s": layout(categorical=(3,)),
    "y": None,
    "learning_rate": 1e-3,
    "adam_t": 0,
    "steps": 3,
}
PAPER = SMALL | {"latent": 20, "hidden": 500, "x": layout(784), "s": layout(categorical=(10,))}
MIXED = layout(bernoulli=2, gaussian=3, categorical=(2, 3))
LABELLED = {"cond": "partial", "y": layout(categorical=(2,)), "steps": 2}

CENSORING: dict[str, tuple[str, dict[str, Any]]] = {
    "baseline": ("no censoring: the adversary trains but must not touch the encoder", {}),
    "adversarial": ("the adversary's term and the order of the turns", {"lambda": 20.0, "k": 3}),
    "kl": ("the weight of the KL term", {"gamma": 8.0, "k": 2}),
}
TRAINING: dict[str, tuple[str, dict[str, Any]]] = {
    **{
        f"wang-{cond}-{censoring}": (purpose, changes | {"cond": cond})
        for cond in ("full", "partial", "basic")
        for censoring, (purpose, changes) in CENSORING.items()
    },
    "wang-resumed": (
        "Adam's moments and step count after a restart, with two hidden layers",
        {"lambda": 5.0, "gamma": 2.0, "layers": 2, "adam_t": 7, "steps": 2},
    ),
    "moyer-invariant": (
        "the pairwise KL and the 1 + lambda on the likelihood",
        {"method": "invariant", "cond": "partial", "lambda": 0.7, "k": 2, "steps": 2},
    ),
    "moyer-vib": (
        "the weights beta + lambda and lambda, on a table",
        LABELLED | {"method": "vib", "lambda": 0.3, "beta": 0.2, "k": 2, "x": MIXED},
    ),
    "moyer-vfae": (
        "two layers of codes, the learned prior and the MMD",
        LABELLED | {"method": "vfae", "cond": "full", "lambda": 4.0, "alpha": 1.5, "k": 2},
    ),
    "moyer-xie": (
        "gradient reversal under one optimiser",
        LABELLED | {"method": "xie", "cond": "full", "lambda": 0.6},
    ),
    "table-continuous": (
        "mixed columns and a continuous nuisance, whose adversary is a Gaussian regressor",
        {"lambda": 3.0, "k": 2, "x": MIXED, "s": layout(gaussian=1), "steps": 2},
    ),
}
# One step each, by the last word of their names: see `extremes.py`.
EXTREME: dict[str, tuple[str, dict[str, Any]]] = {
    "wang-extreme-narrow": (
        "clamps: log-variances down to -40, logits of 200 and saturated units",
        {"lambda": 20.0, "k": 2},
    ),
    "wang-extreme-wide": (
        "clamps and clipping: log-variances up to 24, means of 300 and gradients of 1e10",
        {"lambda": 20.0, "k": 2},
    ),
    "table-extreme-narrow": (
        "clamps on a Gaussian column's mean and raw variance",
        {"lambda": 3.0, "x": MIXED, "s": layout(gaussian=1)},
    ),
    "moyer-extreme-narrow": (
        "clamps in the VFAE's second codes, its prior and its predictor",
        LABELLED | {"method": "vfae", "cond": "full", "lambda": 4.0, "alpha": 1.5},
    ),
    "moyer-extreme-wide": (
        "clamps and overflow in the pairwise KL",
        {"method": "invariant", "cond": "partial", "lambda": 0.7},
    ),
}


def draw_rows(rng: RandomState, columns: Layout, rows: int = ROWS) -> Array:
    pixels = rng.uniform(size=(rows, columns["bernoulli"]))
    # A nearly black pixel has gradients near Adam's epsilon, where Adams differ.
    pixels[:, :1] *= 1e-6
    groups = [np.eye(size)[rng.permutation(rows) % size] for size in columns["categorical"]]
    return np.hstack([pixels, rng.randn(rows, columns["gaussian"]), *groups])


def draw_noise(rng: RandomState, settings: Settings, rows: int) -> Tensors:
    names = {"xie": [], "vfae": ["noise", "noise2"]}.get(settings["method"], ["noise"])
    return {name: rng.randn(settings["k"], rows, settings["latent"]) for name in names}


def training_inputs(rng: RandomState, settings: Settings) -> Tensors:
    weights = {}
    for layer, (fan_out, fan_in) in layer_shapes(settings).items():
        weights[f"{layer}/W"] = rng.randn(fan_out, fan_in) / np.sqrt(fan_in)
        weights[f"{layer}/b"] = 0.2 * rng.randn(fan_out)  # zeros would hide a forgotten bias
    inputs = {f"weight/{name}": weight for name, weight in weights.items()}
    if settings["adam_t"]:
        for name, weight in weights.items():
            inputs[f"m/{name}"] = 0.05 * rng.randn(*weight.shape)
            inputs[f"v/{name}"] = rng.uniform(1e-4, 1e-3, weight.shape)
    for step in range(1, settings["steps"] + 1):
        batch = {name: draw_rows(rng, settings[name]) for name in "xsy" if settings[name]}
        batch |= draw_noise(rng, settings, ROWS)
        inputs |= {f"step{step}/{name}": value for name, value in batch.items()}
    return inputs


def make_case(name: str, purpose: str, settings: Settings, inputs: Tensors, dtype: str) -> Case:
    """Both precisions get the same numbers: the inputs are rounded to float32."""
    inputs = {key: np.asarray(value, np.float32).astype(dtype) for key, value in inputs.items()}
    return Case(f"{name}-{dtype}", purpose, {**settings, "dtype": dtype}, inputs)


def generator(name: str) -> RandomState:
    return RandomState(zlib.crc32(name.encode()))


def training_case(name: str, purpose: str, changes: Settings, dtype: str) -> Case:
    settings = {**SMALL, **changes}
    return make_case(name, purpose, settings, training_inputs(generator(name), settings), dtype)


def extreme_case(name: str, purpose: str, changes: Settings, dtype: str) -> Case:
    case = training_case(name, purpose, {**changes, "steps": 1}, dtype)
    inputs = driven_to(name.rpartition("-")[2], case.settings, case.inputs)
    return make_case(name, purpose, case.settings, inputs, dtype)


Operation = tuple[str, str, dict[str, Any], Tensors]


def trials(name: str, purpose: str, kind: str, given: dict[str, Tensors], **more: Any) -> Operation:
    inputs = {f"{trial}/{key}": a for trial, arrays in given.items() for key, a in arrays.items()}
    return name, purpose, {"kind": kind, "trials": list(given), **more}, inputs


def posterior_operations(rng: RandomState) -> Iterator[Operation]:
    def gaussians(spread: float = 1, centre: float = 0, prefix: str = "") -> Tensors:
        return {
            f"{prefix}mean": spread * rng.randn(ROWS, LATENT),
            f"{prefix}ln_var": centre + rng.randn(ROWS, LATENT),
        }

    posteriors = {
        "ordinary": gaussians(),
        "narrow": gaussians(centre=-40),
        "wide": gaussians(spread=100, centre=30),
    }
    unit = {"mean": np.ones((2, 20)), "ln_var": np.zeros((2, 20))}
    yield trials("wang-op-kl", "the KL's reduction", "kl", {"unit": unit, **posteriors})
    draws = {"noise": rng.randn(3, ROWS, LATENT), "upstream": rng.randn(3 * ROWS, LATENT)}
    given = {trial: q | draws for trial, q in posteriors.items()}
    yield trials("wang-op-sample", "deviation against variance, and row order", "sample", given)
    given = posteriors | {"single": {name: a[:1] for name, a in gaussians().items()}}
    yield trials("moyer-op-pairwise-kl", "the mean over all B^2 pairs", "pairwise_kl", given)
    purpose = "the log-determinant's sign, which cancels in the mean"
    yield trials("moyer-op-kl-matrix", purpose, "kl_matrix", {"ordinary": gaussians()})
    given = {
        "ordinary": gaussians() | gaussians(prefix="prior_"),
        "narrow": gaussians(centre=-30) | gaussians(centre=-20, prefix="prior_"),
    }
    yield trials("moyer-op-gaussian-kl", "the direction of the KL", "gaussian_kl", given)


def likelihood_operations(rng: RandomState) -> Iterator[Operation]:
    def nll(name: str, purpose: str, columns: Layout, **extremes: Any) -> Operation:
        pairs = {"ordinary": (rng.randn(ROWS, outputs(columns)), draw_rows(rng, columns))}
        given = {
            trial: {"output": np.array(output), "target": np.array(target)}
            for trial, (output, target) in (pairs | extremes).items()
        }
        return trials(name, purpose, "nll", given, layout=columns)

    yield nll(
        "wang-op-bernoulli",
        "clipping and overflow in the pixel likelihood",
        layout(bernoulli=4),
        undecided=([[0, 0, 0, 0]], [[0, 0.25, 0.5, 1]]),
        confident=([[-50, 50, -50, 50]], [[1, 0, 0, 1]]),
        huge=([[-1000, 1000, -1000, 1000]], [[1, 0, 0, 0.5]]),
    )
    yield nll(
        "wang-op-categorical",
        "probabilities taken for logits, and overflow in the softmax",
        layout(categorical=(3,)),
        right=([[20, 0, -3]], [[1, 0, 0]]),
        wrong=([[50, 0, -3]], [[0, 1, 0]]),
        huge=([[1000, -1000, 900]], [[0, 1, 0]]),
    )
    yield nll(
        "table-op-gaussian",
        "the variance floor and the constant",
        layout(gaussian=2),
        narrow=([[0, 1, -60, -8]], [[3, 1]]),
        wide=([[0, 1, 60, 8]], [[3, -500]]),
    )
    yield nll("table-op-mixed", "the order of the blocks, and a softmax for each group", MIXED)


def other_operations(rng: RandomState) -> Iterator[Operation]:
    upstream = {"upstream": rng.randn(2, 3)}
    given = {
        "ordinary": {"a": rng.randn(2, 3)} | upstream,
        "saturated": {"a": np.array([[-1000, -20, -5], [0, 20, 1000]])} | upstream,
    }
    yield trials("wang-op-tanh", "the activation, and its saturation", "activation", given)

    labels = {"three": [0, 1, 2, 0, 0, 1], "absent": [0, 2, 2, 2, 0, 2], "one": [1] * ROWS}
    given = {
        trial: {"z": rng.randn(ROWS, LATENT), "s": np.eye(3)[s]} for trial, s in labels.items()
    }
    yield trials("moyer-op-mmd", "the bandwidth, and groups absent from a batch", "mmd", given)

    sizes = {"a_unit": 1.0, "b_small": 1e-4, "c_tiny": 1e-8, "d_zero": 0.0, "e_huge": 1e8}
    for name, purpose, adam_t, rate in (
        ("wang-op-adam", "where epsilon goes, on gradients from 1e-8 to 1e8", 0, 1e-3),
        ("wang-op-adam-resumed", "the state after a restart, and weight decay", 2, 0.25),
    ):
        inputs = {}
        for key, size in sizes.items():
            inputs[f"weight/{key}"] = 1e-3 * rng.randn(3)  # small, so that the step is visible
            inputs |= {f"step{step}/grad/{key}": size * rng.randn(3) for step in range(1, 5)}
            if adam_t:
                inputs[f"m/{key}"] = 0.2 * size * rng.randn(3)
                inputs[f"v/{key}"] = 2e-3 * size**2 * rng.uniform(0.5, 1.5, 3)
        settings = {"kind": "adam", "learning_rate": rate, "adam_t": adam_t, "steps": 4}
        yield name, purpose, settings, inputs


def suite() -> Iterator[Case]:
    for dtype in DTYPES:
        for operations in (posterior_operations, likelihood_operations, other_operations):
            for operation in operations(generator(operations.__name__)):
                yield make_case(*operation, dtype)
        for name, (purpose, changes) in TRAINING.items():
            yield training_case(name, purpose, changes, dtype)
        for name, (purpose, changes) in EXTREME.items():
            yield extreme_case(name, purpose, changes, dtype)
    settings = PAPER | {"kind": "initialisation", "dtype": "float32"}
    yield Case("wang-initialisation", "LeCun normal weights and zero biases", settings, {})
