"""Stock Chainer against the reference, on the CPU and on a GPU.

float64 must agree to 1e-10 of each tensor's scale. float32 must be within the bound that
`parity.checking.tolerances` derives from the reference alone.
"""

from dataclasses import replace

import numpy as np
import pytest

from parity.cases.suite import DTYPES, LABELLED, MIXED, TRAINING, layout, suite, training_case
from parity.checking.comparison import differences
from parity.checking.tolerances import in_float64, rounding_tolerances, run, scale
from parity.recording import recorder

VARIANTS = {
    "vfae-partial": LABELLED | {"method": "vfae", "lambda": 9.0, "alpha": 0.5, "x": MIXED},
    "xie-partial": LABELLED | {"method": "xie", "lambda": 2.0, "s": layout(gaussian=1)},
    "vib-regression": LABELLED | {"method": "vib", "beta": 0.1, "y": layout(gaussian=1)},
}


def assert_agrees(case, device):
    exact, answer = run(in_float64(case)), recorder.answer(case, device)
    if case.settings["dtype"] == "float64":
        tolerances = {name: 1e-10 * scale(case, value) for name, value in exact.items()}
    else:
        tolerances = rounding_tolerances(case, exact)
    assert answer.keys() == exact.keys()
    assert {value.dtype.name for value in answer.values()} == {case.settings["dtype"]}
    assert next(differences(answer, exact, tolerances), None) is None


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", TRAINING)
@pytest.mark.slow
def test_twenty_consecutive_steps(name, dtype, device):
    assert_agrees(training_case(name, "", TRAINING[name][1] | {"steps": 20}, dtype), device)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", VARIANTS)
def test_variants_that_have_no_committed_case(name, dtype, device):
    assert_agrees(training_case(name, "", VARIANTS[name], dtype), device)


@pytest.mark.parametrize(
    "case", [case for case in suite() if "-op-" in case.name], ids=lambda case: case.name
)
def test_operations_at_extreme_values(case, device):
    assert_agrees(case, device)


def test_float32_steps_with_black_pixels_that_the_decoder_is_sure_of(device):
    """As in a trained model: their gradients are as small as Adam's epsilon, and as rounding."""
    case = training_case("black", "", {}, "float32")
    black = {f"step{n}/x": case.inputs[f"step{n}/x"] * (np.arange(9) > 3) for n in (1, 2, 3)}
    sure = {"weight/decoder/l2/b": np.array([-17, -16, -15, -14, 0, 0, 0, 0, 0], np.float32)}
    assert_agrees(replace(case, inputs=case.inputs | black | sure), device)


@pytest.mark.parametrize("dtype", DTYPES)
def test_steps_with_extreme_logits_and_variances(dtype, device):
    case = training_case("extreme", "", {"lambda": 20.0, "k": 2}, dtype)
    biases = {
        "encoder/l2/b": [0, 0, 0, 0, -40, -10, 0, 4],
        "decoder/l2/b": np.linspace(-200, 200, 9),
        "adversary/l2/b": [-100, 0, 100],
    }
    extreme = {f"weight/{name}": np.array(bias, dtype) for name, bias in biases.items()}
    assert_agrees(replace(case, inputs=case.inputs | extreme), device)
