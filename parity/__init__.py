"""An oracle for ports of this project's models. Checking needs only NumPy and h5py."""

from parity.adapters.loss import check_loss
from parity.adapters.torch_check import check_torch
from parity.cases.files import Case, case_names, load_case
from parity.checking.checker import assert_matches, check
from parity.checking.report import Report
from parity.errors import ParityError
from parity.whole_run.loader import check_loader

__all__ = [
    "Case",
    "ParityError",
    "Report",
    "assert_matches",
    "case_names",
    "check",
    "check_loader",
    "check_loss",
    "check_torch",
    "load_case",
]
