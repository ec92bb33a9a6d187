"""Messages are written with flags. A caller in Python reads the names of its arguments."""

import contextlib
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping

from chainer_acvae.core.config import CHOICES, SETTINGS, flag
from chainer_acvae.core.errors import AcvaeError

SWITCHES = "resume", "certified"
OPTIONS = "out", "to", "map", "blur", "max_leak", "steps", "blind", "workers", *SWITCHES
ARGUMENTS = {flag(name): name for name in (*reversed(SETTINGS.values()), *OPTIONS)}
VALUES = "|".join(
    ["vib, vfae or xie", "censored|invariant|vib|vfae|xie|none|linear|sparing|quantile|mlp|conv"]
    + list(map("|".join, CHOICES.values()))
)
FLAG = re.compile(
    r"(?<![\w'\"/-])(?P<flag>--[a-z-]+[a-z])(?:"
    rf"(?:=| )(?P<number>-?\d[\d.e+]*(?<!\.))| (?P<value>{VALUES})\b"
    r"| '(?P<column>[^']*)=(?P<kind>\w+)'| '(?P<text>[^']*)')?"
)


def in_python(message: str, phrases: Mapping[str, str] | None = None) -> str:
    """`phrases` are replaced first, for an interface whose arguments are not the settings."""

    def argument(match: re.Match[str]) -> str:
        if not (name := ARGUMENTS.get(match["flag"])):
            return match[0]
        if match["kind"]:
            return f"{name}={{{match['column']!r}: {match['kind']!r}}}"
        if words := match["value"]:
            return f"{name}=" + re.sub(r"\b(?!or\b)\w+", r"'\g<0>'", words)
        value = match["number"] or (match["text"] and repr(match["text"]))
        return f"{name}={value}" if value else f"{name}=True" if name in SWITCHES else name

    message = message.replace("--network FILE.py:FUNCTION", "network=FUNCTION")
    for ours, theirs in (phrases or {}).items():
        message = message.replace(ours, theirs)
    # A whole command stays one, since it is for a shell.
    prose, command, rest = message.partition(": acvae ")
    return FLAG.sub(argument, prose) + command + rest


@contextlib.contextmanager
def python_errors(phrases: Mapping[str, str] | None = None) -> Iterator[None]:
    try:
        yield
    except AcvaeError as error:
        error.args = (in_python(str(error), phrases),)
        raise


def warn_of(notes: Iterable[str], phrases: Mapping[str, str] | None = None) -> None:
    """Those of a run's notes that must not go unseen where nothing is printed."""
    for note in notes:
        if "missing value" in note or note.startswith("Warning"):
            warnings.warn(in_python(note, phrases), stacklevel=3)
