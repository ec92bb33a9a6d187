"""What the shape of an error suggests, where no mistake can be named."""

import math
import re

import numpy as np

from parity.cases.files import Case
from parity.checking.comparison import SLIGHT_CAUSES, excess, factor_between
from parity.checking.tolerances import RELATIVE, magnitude, scale
from parity.reference.operations import Array, Tensors

# Of a tensor's scale: sums rounded to float32, and products of operands with 8 or 11 bits.
SINGLE, HALF = 4e-6, 2e-2


def multiple(got: Array, expected: Array, tolerance: float) -> str | None:
    if not got.any():
        return "It is zero throughout."
    if magnitude(expected) <= 100 * tolerance:
        return None
    factor = factor_between(got, expected, tolerance * magnitude(got) / magnitude(expected))
    if factor is None or abs(factor - 1) < 1e-3:
        return None
    return f"It is {factor:.5g} times the expected tensor."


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
            return f"It is off by only {error:.0e} of its scale. {SLIGHT_CAUSES}"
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
    return multiple(got, expected, tolerance) or precision(case, name, answer, expected)
