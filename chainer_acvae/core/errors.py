"""The one exception that stands for bad input rather than a bug."""

import contextlib
from collections.abc import Iterator


class AcvaeError(ValueError):
    """A problem that the user can mend. The message is one line and names the cause."""


@contextlib.contextmanager
def refusing(problem: str, *causes: type[Exception]) -> Iterator[None]:
    """Turns a library's errors into ours, with the library's own words after `problem`."""
    try:
        yield
    except AcvaeError:
        raise
    except causes as error:
        raise AcvaeError(f"{problem}: {getattr(error, 'strerror', None) or error}") from error


@contextlib.contextmanager
def blaming(problem: str) -> Iterator[None]:
    """For the user's own code. In Python its traceback is shown too, as the cause."""
    try:
        yield
    except AcvaeError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        raise AcvaeError(f"{problem}: {type(error).__name__}: {cause}") from error
