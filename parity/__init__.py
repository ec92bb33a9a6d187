"""An oracle for ports of this project's models. Checking needs only NumPy and h5py."""

from parity.adapters.loss import check_loss
from parity.adapters.torch_check import check_torch
from parity.cases.files import Case, case_names, load_case
from parity.checking.checker import check
from parity.checking.report import Report
from parity.comparing.entry import compare
from parity.comparing.report import Comparison
from parity.errors import ParityError
from parity.whole_run.loader import check_loader

__all__ = [
    "Case",
    "Comparison",
    "ParityError",
    "Report",
    "case_names",
    "check",
    "check_loader",
    "check_loss",
    "check_torch",
    "compare",
    "load_case",
]
