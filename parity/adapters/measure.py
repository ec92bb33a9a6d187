"""What the adapters share: a case that the reference answers, and one verdict on several."""

from collections.abc import Iterable
from dataclasses import replace

from parity.cases.files import Case
from parity.cases.suite import DTYPES
from parity.checking.report import Report
from parity.checking.tolerances import in_float64, rounding_tolerances, run
from parity.errors import ParityError


def require_dtype(dtype: str) -> None:
    if dtype not in DTYPES:
        raise ParityError(f"dtype must be {' or '.join(map(repr, DTYPES))}, not {dtype!r}")


def answered(case: Case) -> Case:
    exact = run(in_float64(case))
    expected = {name: value.astype(case.settings["dtype"]) for name, value in exact.items()}
    return replace(case, expected=expected, tolerances=rounding_tolerances(case, exact))


def first_failure(name: str, reports: Iterable[Report]) -> Report:
    """Or else one pass for all. Later cases would only repeat an earlier one's mistakes."""
    passed = []
    for report in reports:
        if not report:
            return report
        passed.append(report)
    compared, worst = sum(r.compared for r in passed), max(r.worst for r in passed)
    return Report(name, compared, missing=[], problems=[], findings=[], differing=[], worst=worst)
