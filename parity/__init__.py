"""An oracle for ports of this project's models. Checking needs only NumPy and h5py."""

from parity.cases.files import Case, case_names, load_case
from parity.checking.checker import assert_matches, check
from parity.checking.report import Report
from parity.errors import ParityError

__all__ = ["Case", "ParityError", "Report", "assert_matches", "case_names", "check", "load_case"]
