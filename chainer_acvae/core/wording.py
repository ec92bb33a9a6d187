"""Users' names and values, as messages show them."""

import difflib
from collections.abc import Iterable, Sequence


def quoted(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str], most: int = 8) -> str:
    most += len(names) == most + 1  # "and 1 more" would be no shorter
    shown = ", ".join(n if n.isprintable() and len(n) <= 60 else quoted(n) for n in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(wrong: str, known: Sequence[str], label: str = "the known ones") -> str:
    """The nearest name, or else what there is to choose from."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(wrong.lower()[:200], by_lower_case, n=1)
    if nearest:
        return f"did you mean {quoted(by_lower_case[nearest[0]])}?"
    return f"{label} are {listed(known)}"


def items(given: Iterable[str]) -> list[str]:
    """The values of a flag that may be repeated, and takes several with commas between."""
    return [item for text in given for item in filter(None, map(str.strip, text.split(",")))]
