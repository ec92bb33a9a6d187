"""The committed cases, and recording new ones."""

import shutil

import h5py
import numpy as np
import pytest

import chainer_acvae.methods
import parity
from parity.cases.files import VECTORS
from parity.cases.suite import suite
from parity.checking.comparison import differences
from parity.checking.tolerances import run
from parity.recording import recorder
from parity.recording.confirmation import confirmed

SUITE = {case.name: case for case in suite()}
RECORD_AGAIN = "record it again: python -m parity export parity/vectors --record --overwrite"


def test_the_committed_cases_are_the_suite_and_are_small():
    assert parity.case_names() == sorted(SUITE), RECORD_AGAIN
    assert sum(path.stat().st_size for path in VECTORS.iterdir()) < 5_000_000


def test_every_method_has_cases():
    covered = {case.settings.get("method") for case in SUITE.values()}
    assert covered >= set(chainer_acvae.methods.METHODS)


@pytest.mark.parametrize("name", SUITE)
def test_a_committed_case_has_not_drifted_from_the_code(name):
    stored, fresh = parity.load_case(name), recorder.record(SUITE[name])
    assert (stored.name, stored.purpose, stored.settings) == (name, fresh.purpose, fresh.settings)
    assert list(stored.expected) == list(fresh.expected), RECORD_AGAIN
    np.testing.assert_equal(stored.inputs, fresh.inputs, RECORD_AGAIN)
    # The measured part of a tolerance depends on how this machine's BLAS rounds.
    for tensor, tolerance in stored.tolerances.items():
        assert tolerance / 10 <= fresh.tolerances[tensor] <= tolerance * 10, RECORD_AGAIN
    assert next(differences(fresh.expected, stored.expected, stored.tolerances), None) is None


def test_a_recording_that_the_reference_disputes_is_refused():
    case = SUITE["wang-op-kl-float64"]
    recording = run(case)
    with pytest.raises(parity.ParityError, match="unit/value.* 10.1 .* 10"):
        confirmed(case, recording | {"unit/value": np.array(10.1)})
    del recording["wide/value"]
    with pytest.raises(parity.ParityError, match="wide/value"):
        confirmed(case, recording)


def test_a_case_of_a_later_format_is_refused(tmp_path):
    path = shutil.copy(VECTORS / "wang-op-kl-float64.h5", tmp_path / "later.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 2
    with pytest.raises(parity.ParityError, match="format 2"):
        parity.load_case(path)


def test_a_truncated_case_is_refused(tmp_path):
    (tmp_path / "cut.h5").write_bytes((VECTORS / "wang-op-kl-float64.h5").read_bytes()[:5000])
    with pytest.raises(parity.ParityError, match="cut.h5"):
        parity.load_case(tmp_path / "cut.h5")
