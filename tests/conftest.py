import hypothesis
import pytest
from threadpoolctl import threadpool_limits

from chainer_acvae import cli
from chainer_acvae.devices import gpu_problem

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """Test matrices are small, and more threads only wait for one another."""
    with threadpool_limits(1):
        yield


@pytest.fixture(params=["cpu", pytest.param("0", marks=pytest.mark.gpu, id="gpu")])
def device(request):
    """A value for `Config.device`."""
    if request.param != "cpu" and (problem := gpu_problem(0)):
        pytest.skip(f"no GPU: {problem}")
    return request.param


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
