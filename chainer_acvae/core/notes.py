"""What the user is told: with flags on the command line, and with arguments in Python."""

import contextlib
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar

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
