"""The columns that a flag's value stands for."""

import fnmatch
import os
import re
from collections.abc import Collection

from chainer_acvae.core import items
from chainer_acvae.core.notes import escaped

EQUALS = re.compile(r"(?<=[^<>])=")  # not that of <=5


def named(given: str, columns: Collection[str]) -> str:
    """The column, if this is its name in the escaped form that messages give."""
    if given in columns or "\\" not in given:
        return given
    return next((name for name in columns if escaped(name) == given), given)


def found(given: str, columns: Collection[str]) -> list[str]:
    """By a name, by names with commas between, or by a pattern such as x*."""
    if (name := named(given, columns)) in columns:
        return [name]
    patterns = [part.replace("[", "[[]") for part in items([given])]
    return [name for pattern in patterns for name in columns if fnmatch.fnmatchcase(name, pattern)]


def assignments(given: str, columns: Collection[str]) -> list[tuple[str, str]]:
    """The two sides of a,b=1 or of each part of a=1,b=2. With no =, the left one is empty."""
    signs = [place for place, letter in enumerate(given) if letter == "="]
    for place in reversed(signs):  # a name may itself hold = and commas
        name, value = given[:place], given[place + 1 :]
        if named(name, columns) in columns and not ("," in value and EQUALS.search(value)):
            return [(name, value.strip())]
    parts = items([given])
    if len(parts) > 1 and all(map(EQUALS.search, parts)):
        return [pair for part in parts for pair in assignments(part, columns)]
    *left, value = EQUALS.split(given)
    return [("=".join(left).strip(), value.strip())]


def patterns_for(names: list[str], columns: Collection[str]) -> list[str]:
    """What to type for many columns: patterns by how they begin, or else each name."""
    start = os.path.commonprefix(names)
    by_next_letter = sorted({name[: len(start) + 1] for name in names})
    for starts in ([start], by_next_letter):
        pattern = ",".join(f"{each}*" for each in starts)
        if len(starts) < len(names) and set(found(pattern, columns)) == set(names):
            return [pattern]
    return names
