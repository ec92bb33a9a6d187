"""How far an honest port may be from each tensor, and the runs of the reference that tell."""

import math
from dataclasses import replace

import numpy as np

from parity.cases.files import Case
from parity.reference.model import Reference
from parity.reference.operations import Array, Backward, Tensors, Term, sigmoid

# float32: four times the 1.3e-5 by which 1 - 0.999 is off when a port's Adam computes it in
# float32. No other honest rounding in a well-conditioned step comes near that.
RELATIVE = {"float64": 1e-10, "float32": 5e-5}
# Where rounding is amplified (Adam divides by gradients that nearly cancel), measure it.
JITTERED_RUNS, SAFETY = 4, 16
STANDARD_ERRORS = 6


class CoarseReference(Reference):
    """Rounds as frameworks honestly do, where NumPy is finer. On real data Adam magnifies both."""

    def activation(self, a: Array) -> tuple[Array, Backward]:
        """XLA's tanh is off by up to two machine epsilons."""
        h = nudged(np.tanh(a), np.random.default_rng(self.settings["seed"]), most=2)
        return h, lambda d_h: d_h * (1 - h**2)

    def bernoulli(self, logits: Array, x: Array) -> Term:
        """Chainer's gradient of softplus is 1 - 1 / (1 + e^l), so tiny probabilities round to 0."""
        value, _ = super().bernoulli(logits, x)
        return value, ((1 + sigmoid(logits)) - 1 - x) / len(x)


def nudged(a: Array, rng: np.random.Generator, most: int = 1) -> Array:
    return a + a * rng.integers(-most, most + 1, a.shape).astype(a.dtype) * np.finfo(a.dtype).eps


def magnitude(tensor: Array) -> float:
    return float(np.abs(tensor).max())


def run(case: Case, model: type[Reference] = Reference, mistakes: tuple[type, ...] = ()) -> Tensors:
    if mistakes or case.choices:
        model = type("Port", (*mistakes, *case.choices, model), {})
    with np.errstate(all="ignore"):  # overflow is what some mistakes consist of
        return model(case.settings, case.inputs).run()


def in_float64(case: Case) -> Case:
    return replace(case, inputs={name: a.astype(np.float64) for name, a in case.inputs.items()})


def jittered(case: Case, seed: int) -> Case:
    """Move each input by about a unit in the last place, so that every rounding falls anew."""
    rng = np.random.default_rng(seed)
    inputs = {name: nudged(a, rng) for name, a in case.inputs.items()}
    return replace(case, inputs=inputs, settings=case.settings | {"seed": seed})


def scale(case: Case, tensor: Array) -> float:
    """The largest element, but at least 1 for losses and for operations at extreme values.

    A loss of 2e-9 is the difference of two logits of 20, so only its absolute error means much.
    """
    absolute = tensor.ndim == 0 or "trials" in case.settings
    return max(magnitude(tensor), 1.0 if absolute else 0.0)


def rounding_tolerances(case: Case, exact: Tensors) -> dict[str, float]:
    """An absolute tolerance for each tensor, given the reference's float64 result."""
    relative = RELATIVE[case.settings["dtype"]]
    tolerances = {name: relative * scale(case, value) for name, value in exact.items()}
    for seed in range(JITTERED_RUNS):
        for name, value in run(jittered(case, seed), CoarseReference).items():
            tolerances[name] = max(tolerances[name], SAFETY * magnitude(value - exact[name]))
    return tolerances


def initial_statistics(shapes: dict[str, tuple[int, int]]) -> tuple[Tensors, dict[str, float]]:
    """The moments of LeCun normal weights and zero biases, and their sampling tolerances."""
    moments: dict[str, tuple[float, float]] = {}
    for layer, (outputs, inputs) in shapes.items():
        count, deviation = outputs * inputs, inputs**-0.5
        moments |= {
            f"{layer}/W/mean": (0.0, deviation / math.sqrt(count)),
            f"{layer}/W/std": (deviation, deviation / math.sqrt(2 * count)),
            f"{layer}/W/kurtosis": (3.0, math.sqrt(24 / count)),
            f"{layer}/b/largest": (0.0, 0.0),
        }
    return (
        {name: np.array(value) for name, (value, _) in moments.items()},
        {name: STANDARD_ERRORS * error for name, (_, error) in moments.items()},
    )


def comparable(case: Case, tensors: Tensors) -> Tensors:
    """Fresh weights are compared by their statistics; everything else as it is."""
    if case.settings["kind"] != "initialisation":
        return tensors
    statistics = {}
    for name, tensor in tensors.items():
        values = tensor.astype(np.float64)
        if name.endswith("/b"):
            statistics[f"{name}/largest"] = np.abs(values).max()
            continue
        with np.errstate(all="ignore"):  # constant weights have a kurtosis of NaN, and fail
            statistics[f"{name}/mean"] = values.mean()
            statistics[f"{name}/std"] = values.std()
            statistics[f"{name}/kurtosis"] = np.mean(((values - values.mean()) / values.std()) ** 4)
    return statistics
