"""A recording becomes a case only if the independent reference agrees with it."""

from dataclasses import replace

from parity.cases.files import Case
from parity.checking.comparison import differences
from parity.checking.tolerances import (
    comparable,
    in_float64,
    initial_statistics,
    rounding_tolerances,
    run,
)
from parity.errors import ParityError
from parity.reference.architecture import layer_shapes
from parity.reference.operations import Tensors


def confirmed(case: Case, recording: Tensors) -> Case:
    recorded = comparable(case, recording)
    statistical = case.settings["kind"] == "initialisation"
    if statistical:
        exact, tolerances = initial_statistics(layer_shapes(case.settings))
    else:
        exact = run(in_float64(case))
        tolerances = rounding_tolerances(case, exact)
    if unmatched := sorted(set(exact) ^ set(recorded)):
        raise ParityError(f"{case.name}: only one of Chainer and the reference has {unmatched[0]}")
    if d := next(differences(recorded, exact, tolerances), None):
        raise ParityError(
            f"{case.name}: at {d.tensor}{list(d.index)}, Chainer gives {d.got} "
            f"and the reference {d.expected}, with tolerance {d.tolerance:.1e}"
        )
    expected = exact if statistical else {name: recorded[name] for name in exact}
    return replace(case, expected=expected, tolerances=tolerances)
