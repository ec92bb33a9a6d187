"""The rules by which released versions read a file. A stored run may need them for its own rows.

They left merged cells blank, had no missing codes for single columns, and took neither flat nor,
for a perceptron, colour images for images.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

RULES = ContextVar("former rules", default=False)
SUMS = ContextVar("sums as before NumPy 2.3", default=False)


@contextlib.contextmanager
def following(*ways: ContextVar[bool]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for way in ways:
            stack.callback(way.reset, way.set(True))
        yield
