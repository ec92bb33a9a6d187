"""What the user is told: with flags on the command line, and with arguments in Python."""

import contextlib
import difflib
import shlex
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from chainer_acvae.core.errors import AcvaeError

Progress = Callable[[list[Any]], Iterable[Any]]  # such as tqdm
MOST_FLAGS = 100  # in one piece of advice
_python: ContextVar[Mapping[str, str] | None] = ContextVar("python", default=None)


class Notice(str):
    """A note that must not go unseen, so Python warns of it. Other notes are only printed."""


class Ambiguity(Notice):
    """Data that can be read in two ways. It stops a new run; a stored one goes on as it began."""


def warning(text: str) -> Notice:
    return Notice(f"Warning: {text}")


def ambiguity(text: str) -> Ambiguity:
    return Ambiguity(warning(text))


def refuse_ambiguous(notes: Iterable[str]) -> None:
    if found := [note.removeprefix("Warning: ") for note in notes if isinstance(note, Ambiguity)]:
        raise AcvaeError(" Also, ".join(found))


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
    """As the user would type it: --kind 'age=gaussian', or kinds={'age': 'gaussian'}.

    A list or a dictionary repeats the flag for each of its items.
    """
    if (names := _python.get()) is not None:
        if isinstance(value, dict):
            value = {names.get(column, column): each for column, each in value.items()}
        name = names.get(setting, setting)
        return name if value is None else f"{name}={value!r}"
    name = {"kinds": "kind", "other_nuisances": "nuisance"}.get(setting, setting)
    name = "--" + name.rstrip("_").replace("_", "-")
    if value is None or value is True:
        return name
    if isinstance(value, dict):
        value = [f"{column}={each}" for column, each in value.items()]
    if isinstance(value, list):
        return " ".join(flag(setting, each) for each in value)
    text = escaped(str(value))
    word = shlex.quote(text)
    if word == text and "=" in text:  # zsh expands a leading =, and quotes show where a pair ends
        word = f"'{text}'"
    while "  " in word:  # an error's line has single spaces, so empty quotes hold a run apart
        word = word.replace("  ", " '' ")
    is_attached = text.startswith("-") or setting == "na_values"  # or it would be another flag
    return f"{name}={word}" if is_attached else f"{name} {word}"


def escaped(name: str) -> str:
    r"""With \n for a line break, and so on. Flags take a column's name in this form too."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)


def worded(for_commands: str, for_python: str) -> str:
    """Where the two differ by more than a setting's name."""
    return for_commands if _python.get() is None else for_python


def leave_out(*columns: str) -> str:
    own_words = (_python.get() or {}).get("leave out")
    return own_words or f"leave it out with {flag('ignore', list(columns[:MOST_FLAGS]) or None)}"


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
