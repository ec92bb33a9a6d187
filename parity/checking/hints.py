"""What the shape of an error suggests, where no mistake can be named."""

import math
import re

import numpy as np

from parity.cases.files import Case
from parity.checking.comparison import excess
from parity.checking.tolerances import RELATIVE, magnitude, scale
from parity.reference.architecture import features
from parity.reference.operations import Array, Tensors

# Of a tensor's scale: sums rounded to float32, and products of operands with 8 or 11 bits.
SINGLE, HALF = 4e-6, 2e-2


def slight(error: float) -> str:
    return (
        f"It is off by only {error:.0e} of its scale. Look for a small constant, such as 1e-8 "
        "added to a variance, or for one value that is kept in float32."
    )


def quantities(case: Case, name: str) -> dict[str, float]:
    """The numbers by which a port is likely to multiply or divide once too often."""
    settings = case.settings
    known = {key: n for key, n in settings.items() if key in ("lambda", "gamma", "k", "latent")}
    batch = name.partition("/")[0]
    given = [a for key, a in case.inputs.items() if key.startswith(f"{batch}/") and a.ndim == 2]
    if given:
        known["rows"] = min(map(len, given))
        if settings.get("k", 1) > 1:
            known["k rows"] = settings["k"] * known["rows"]
    if settings["kind"] == "training":
        known["columns"] = features(settings["x"])
    elif given:
        known["columns"] = given[0].shape[1]
    return {key: value for key, value in known.items() if value not in (0, 1)}


def multiple(case: Case, name: str, got: Array, expected: Array, tolerance: float) -> str | None:
    if not got.any():
        return "It is zero throughout."
    if magnitude(expected) <= 100 * tolerance:
        return None
    wide = expected.astype(float)
    factor = float((got * wide).sum() / (wide * wide).sum())
    allowed = tolerance * abs(factor)
    if abs(factor - 1) < 1e-3 or excess(got, factor * wide, allowed) > 1:
        return None
    sign, share = "-" * (factor < 0), tolerance / magnitude(expected)
    known = quantities(case, name)
    known |= {f"1/{key}" if key.isalpha() else f"1/({key})": 1 / n for key, n in known.items()}
    names = [sign + key for key, n in known.items() if math.isclose(abs(factor), n, rel_tol=share)]
    simple = any(math.isclose(abs(factor), n, rel_tol=share) for n in (0.5, 1, 2))
    if np.count_nonzero(expected) == 1 and not (names or simple):
        return None  # any number is a multiple of any other
    which = f", which is {' or '.join(names)} in this case" if names else ""
    return f"It is {factor:.5g} times the expected tensor{which}."


def precision(case: Case, name: str, answer: Tensors, expected: Array) -> str | None:
    got = answer[name]
    error = magnitude(got - expected) / (scale(case, expected) or math.inf)
    first_step = not re.match(r"step(?!1/)", name)
    # Adam's small mistakes are as small as rounding, and so is everything that follows them.
    before_adam = first_step and not re.search(r"/(m|v|weight)/", name)
    if case.settings["dtype"] == "float64" and error <= RELATIVE["float32"]:
        with np.errstate(over="ignore"):
            if (got.astype("f4") == got).all():
                return "It is right to float32's tolerance, and is rounded to single precision."
        if before_adam and error <= SINGLE:
            return slight(error)
    earliest = name == next(key for key in case.expected if key in answer) and got.ndim == 2
    product = re.search(r"main/encoder/l\d+$", name) or (earliest and "/grad/" not in name)
    if case.settings["kind"] == "training" and before_adam and product and SINGLE < error <= HALF:
        return (
            f"It is off by {error:.0e} of its scale, as after products in TF32, float16 or "
            "bfloat16: ask for full precision (allow_tf32 = False, no autocast, "
            "jax_default_matmul_precision = 'highest')."
        )
    return None


def hint(case: Case, name: str, answer: Tensors, expected: Array, tolerance: float) -> str | None:
    got = answer[name]
    if not np.isfinite(got).all():
        return "It holds NaN or infinity, which never passes."
    if case.settings["kind"] == "initialisation" or not np.isfinite(expected).all():
        return None
    if got.ndim == 2 and got.shape == got.T.shape and excess(got.T, expected, tolerance) <= 1:
        return "It is the transpose of the expected array; weights are (outputs, inputs)."
    return multiple(case, name, got, expected, tolerance) or precision(case, name, answer, expected)
