"""The forms that a setting's value can have: what is allowed, how it is stored, and its flag."""

import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Form(NamedTuple):
    expected: str  # for the error
    accepts: Callable[[Any], bool]
    stored: Callable[[Any], object]
    for_argparse: Mapping[str, Any]


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def choice(*known: str) -> Form:
    return Form("one of " + ", ".join(known), lambda value: value in known, str, {"choices": known})


def whole(low: int, high: int) -> Form:
    def accepts(value: Any) -> bool:
        return (
            _is_number(value) and isinstance(value, numbers.Integral) and low <= int(value) <= high
        )

    return Form(f"a whole number from {low} to {high}", accepts, int, {"type": int, "metavar": "N"})


def number(expected: str, holds: Callable[[float], bool]) -> Form:
    def accepts(value: Any) -> bool:
        return _is_number(value) and holds(value)

    return Form(expected, accepts, float, {"type": float, "metavar": "X"})


def text(metavar: str, **for_argparse: object) -> Form:
    def accepts(value: object) -> bool:
        return isinstance(value, str | os.PathLike)

    return Form("text", accepts, os.fspath, {"metavar": metavar, **for_argparse})


def file(*built_in: str) -> Form:
    """Stored as a whole path, since runs are reopened from elsewhere."""

    def accepts(value: object) -> bool:
        return isinstance(value, str | os.PathLike) and value != ""

    def stored(value: str) -> str:
        return value if value in built_in else os.path.abspath(os.path.expanduser(value))

    return Form("a file's name", accepts, stored, {"metavar": "FILE"})


def names(metavar: str, several: bool = False, pairs: bool = False, codes: bool = False) -> Form:
    """A list, or one item of it. `pairs` may be a dictionary, and `codes` may be numbers."""

    def as_list(value: Any) -> Any:
        if pairs and isinstance(value, Mapping):
            lists = {c: v if isinstance(v, list | tuple) else [v] for c, v in value.items()}
            return [f"{column}={item}" for column, items in lists.items() for item in items]
        return [value] if isinstance(value, str) or _is_number(value) else value

    def accepts(value: object) -> bool:
        items, kinds = as_list(value), (str, numbers.Real) if codes else (str,)
        return isinstance(items, list | tuple) and all(isinstance(item, kinds) for item in items)

    def stored(value: object) -> tuple[str, ...]:
        return tuple(map(str, as_list(value)))

    repeated = {"action": "extend", "nargs": "+"} if several else {"action": "append"}
    return Form("a list of names", accepts, stored, {"metavar": metavar, **repeated})


def _is_encoding(name: Any) -> bool:
    try:
        "a".encode(name)
    except (LookupError, ValueError, TypeError):
        return False
    return True


def _is_device(value: object) -> bool:
    return value in ("auto", "cpu") or str(value).isdecimal()


WEIGHT = number("a finite number, 0 or more", lambda value: 0 <= value < math.inf)
RATE = number("a finite number above 0", lambda value: 0 < value < math.inf)
# Without noise, aligned codes give the group away by where they fall.
BLUR = number("a share of the codes' spread, from 1e-12 to 1e+06", lambda x: 1e-12 <= x <= 1e6)
SWITCH = Form(
    "true or false",
    lambda value: isinstance(value, bool),
    bool,
    {"action": "store_true", "default": None},
)
DEVICE = Form("auto, cpu or a GPU's number", _is_device, str, {})
ENCODING = Form("a name such as cp1252 or utf-16", _is_encoding, str, {"metavar": "NAME"})
