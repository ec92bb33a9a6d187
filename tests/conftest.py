import itertools
import sys

import hypothesis
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from chainer_acvae import cli, methods
from chainer_acvae import data as datasets
from chainer_acvae.auditing import densities, mixtures, patient, rows, training, trees, whole
from chainer_acvae.core.devices import gpu_problem
from chainer_acvae.inference import noise

PATIENT_STEPS, FRESH_KEY = patient.MOST_STEPS, noise.fresh_key

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    skips = reporter.stats.get("skipped", [])
    # Nothing that CI installs can change the processor.
    unexpected = [skip for skip in skips if "this processor" not in str(skip.longrepr)]
    if session.config.getoption("--no-skips") and unexpected:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Test matrices are small, and more threads only wait for one another."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True, scope="session")
def impatient():
    """The patient adversary would take most of the tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(patient, "MOST_STEPS", 40)
        patch.setattr(mixtures, "MOST_MIXTURES", 1)
        yield


@pytest.fixture(autouse=True)
def repeatable_noise(monkeypatch):
    """It is new at every call, as a user's is, but the same in every run of a test."""
    calls = itertools.count()
    monkeypatch.setattr(noise, "fresh_key", lambda: next(calls).to_bytes(32))


@pytest.fixture
def one_noise(monkeypatch):
    """For tests that compare the codes of two calls."""
    monkeypatch.setattr(noise, "fresh_key", lambda: bytes(32))


@pytest.fixture
def real_noise(monkeypatch):
    monkeypatch.setattr(noise, "fresh_key", FRESH_KEY)


@pytest.fixture
def patience(monkeypatch):
    monkeypatch.setattr(patient, "MOST_STEPS", PATIENT_STEPS)


@pytest.fixture
def hasty(monkeypatch):
    """For audits whose adversaries need find only what is plain."""
    monkeypatch.setattr(training, "STEPS", 30)
    monkeypatch.setattr(trees, "MAX_ROUNDS", 10)
    monkeypatch.setattr(trees, "MAX_TREES", 10)
    monkeypatch.setattr(trees, "EXTRA_TREES", 30)
    monkeypatch.setattr(whole, "TSNE_ROWS", 30)
    monkeypatch.setattr(densities, "VALIDATION_DRAWS", 300)
    monkeypatch.setattr(rows, "TEST_DRAWS", 3_000)


@pytest.fixture
def gpu():
    """Only for tests that are marked gpu."""
    if problem := gpu_problem(0):
        pytest.skip(f"no GPU: {problem}")
    return "0"


@pytest.fixture
def emulator():
    """Only for tests that are marked emulator."""
    return sys.modules.get("cpu_cuda.device") or pytest.skip("not under python -m tests.cpu_cuda")


@pytest.fixture(params=["cpu", pytest.param("0", marks=pytest.mark.gpu, id="gpu")])
def device(request):
    """A value for `Config.device`."""
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture
def acvae(capsys):
    """Runs a command that must succeed, and gives what it printed."""

    def run(*arguments):
        status = cli.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert status == 0, printed.err + printed.out
        return printed.out + printed.err

    return run


@pytest.fixture
def refused(capsys):
    """Runs a command that must fail with one line, and gives that line."""

    def run(*arguments):
        status = cli.main([str(argument) for argument in arguments])
        error = capsys.readouterr().err
        assert status == 2, error
        assert error.startswith("error: ") and error.count("\n") == 1, error
        return error

    return run


@pytest.fixture(scope="session")
def mnist():
    return datasets.load(methods.configure())


@pytest.fixture(scope="session")
def digits(mnist, tmp_path_factory):
    """A folder of IDX files with 230 training and 120 test images of MNIST."""
    folder = tmp_path_factory.mktemp("digits")
    for prefix, split in (("train", mnist.train[:230]), ("t10k", mnist.test[:120])):
        images = np.rint(split.x * 255).reshape(-1, 28, 28)
        for name, array in (("images-idx3", images), ("labels-idx1", split.s[:, 0])):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{prefix}-{name}-ubyte").write_bytes(header + array.astype("u1").tobytes())
    return folder


@pytest.fixture(scope="session")
def small(digits):
    """Flags of `acvae train` for a run that takes milliseconds an epoch."""
    return f"--data={digits}", "--hidden=16", "--latent=3", "--threads=1", "--device=cpu"
