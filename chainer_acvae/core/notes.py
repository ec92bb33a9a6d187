"""What the user is told: with flags on the command line, and with arguments in Python."""

import contextlib
import difflib
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

Progress = Callable[[list[Any]], Iterable[Any]]  # such as tqdm
_python: ContextVar[Mapping[str, str] | None] = ContextVar("python", default=None)


class Notice(str):
    """A note that must not go unseen, so Python warns of it. Other notes are only printed."""


def warning(text: str) -> Notice:
    return Notice(f"Warning: {text}")


def warn_of(notes: Iterable[str]) -> None:
    for note in notes:
        if isinstance(note, Notice):
            warnings.warn(note, stacklevel=3)


@contextlib.contextmanager
def in_python(names: Mapping[str, str] | None = None) -> Iterator[None]:
    """Messages made within name arguments. `names` are those that differ from the settings'."""
    before = _python.set({**(_python.get() or {}), **(names or {})})
    try:
        yield
    finally:
        _python.reset(before)


def flag(setting: str, value: object = None) -> str:
    """As the user would type it: --kind 'age=gaussian', or kinds={'age': 'gaussian'}."""
    if (names := _python.get()) is not None:
        if isinstance(value, dict):
            value = {names.get(column, column): each for column, each in value.items()}
        return names.get(setting, setting) + f"={value!r}" * (value is not None)
    name = {"kinds": "kind", "other_nuisances": "nuisance"}.get(setting, setting)
    name = "--" + name.rstrip("_").replace("_", "-")
    if value is None or value is True:
        return name
    text = "=".join(*value.items()) if isinstance(value, dict) else str(value)
    if not re.fullmatch(r"[\w.+-]+", text):
        text = "'" + text.replace("'", r"'\''") + "'"
    return f"{name}={text}" if text[0] == "-" or setting == "na_values" else f"{name} {text}"


def worded(for_commands: str, for_python: str) -> str:
    """Where the two differ by more than a setting's name."""
    return for_commands if _python.get() is None else for_python


def leave_out() -> str:
    return (_python.get() or {}).get("leave out") or f"leave it out with {flag('ignore')}"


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
