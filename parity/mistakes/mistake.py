import re
from typing import Any, ClassVar

import numpy as np

from parity.reference.model import Reference
from parity.reference.operations import Term


class Mistake(Reference):
    """The reference with one thing wrong. A subclass's docstring says what, as a diagnosis."""

    cure: ClassVar[str]
    inconsistent: ClassVar[bool] = False  # with the rest of the port, whatever the paper says
    declaration: ClassVar[dict[str, Any]] = {}  # with which a port that means it passes

    @classmethod
    def name(cls) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "-", cls.__name__).lower()

    @classmethod
    def diagnosis(cls) -> str:
        return str(cls.__doc__)

    @classmethod
    def replaces(cls) -> set[str]:
        """Names of the reference's methods and constants. Until one is used, nothing differs."""
        return {name for base in cls.__mro__[: cls.__mro__.index(Mistake)] for name in vars(base)}


def scaled(term: Term, factor: float) -> Term:
    return tuple(np.asarray(factor * part) for part in term)
