"""An oracle for ports of this project's models. Checking needs only NumPy and h5py."""

from parity.cases import Case, case_names, load_case
from parity.checker import assert_matches, check
from parity.errors import ParityError
from parity.report import Report

__all__ = ["Case", "ParityError", "Report", "assert_matches", "case_names", "check", "load_case"]
