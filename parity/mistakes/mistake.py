import re
from typing import ClassVar

import numpy as np

from parity.reference.model import Reference
from parity.reference.operations import Term


class Mistake(Reference):
    """The reference with one thing wrong. A subclass's docstring says what, as a diagnosis."""

    cure: ClassVar[str]

    @classmethod
    def name(cls) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "-", cls.__name__).lower()

    @classmethod
    def diagnosis(cls) -> str:
        return str(cls.__doc__)


def scaled(term: Term, factor: float) -> Term:
    return tuple(np.asarray(factor * part) for part in term)
