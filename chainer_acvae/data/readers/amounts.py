"""Numbers that are written with something else: $26,400, 19 mg/dL, 5% or <0.1."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from chainer_acvae.core import items

CURRENCY = (
    r"[A-Z]{0,2}[$€£¥₹₩₽₺₪¢]|(?:kr|Rs|Rp|Fr)\.?|zł|Kč"
    r"|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|BRL|MXN|ZAR|KRW"
)
AMOUNT = re.compile(
    rf"[-+−(]?((?P<currency>{CURRENCY})|(?P<limit>[<>≤≥]=?))?\s?[-+−]?"
    r"(?P<number>\d([\d.,'’\s]*\d)?|[.,]\d+)\s?"
    r"(?P<unit>(?!(st|nd|rd|th)$)([^\d\s.,:/_+)\-–]|/(?=\D))\S{0,14}(\s[^\d\s]{1,6})?)?\)?"
)
THOUSANDS = re.compile(r"[-+]?\d{1,3}([.,'’\s]\d{3})+([.,]\d+)?")
IN_BRACKETS = re.compile(r"\(\d+(\.\d+|,\d\d?)?\)")
LIMIT_WITH_COMMA = re.compile(r"([<>≤≥]=?\s?\d+,\d+)(?=\s*(?:,|$))")


def cause(text: str) -> str | None:
    """What keeps an amount from being a number, where it can hardly be a label."""
    if not (found := AMOUNT.fullmatch(text)):
        return None
    if found["currency"] or re.fullmatch(CURRENCY, found["unit"] or ""):
        return "a currency sign"
    if found["unit"] == "%":
        return "a per cent sign"
    if IN_BRACKETS.fullmatch(text):
        return "brackets, perhaps for a minus sign"
    return "a thousands separator" if THOUSANDS.fullmatch(text.strip("()")) else None


def is_marker(text: str) -> bool:
    """Whether it may stand for a value that is not known, as <LOD, <0.1 and 'refused' do."""
    return not (found := AMOUNT.fullmatch(text)) or bool(found["limit"])


def markers_in(given: Iterable[str], decimal: str | None) -> list[str]:
    """Commas separate them, but not the one of <0,5 in a file that may have decimal commas."""
    if decimal == ".":
        return items(given)
    parts = [part for text in given for part in LIMIT_WITH_COMMA.split(text)]
    return [m for p in parts for m in ([p] if LIMIT_WITH_COMMA.fullmatch(p) else items([p]))]


def example(labels: Sequence[str]) -> str | None:
    """One of the labels, if most are different numbers with the same few signs or units."""
    found = [m for m in map(AMOUNT.fullmatch, labels) if m]
    marked = [m for m in found if m["currency"] or m["limit"] or m["unit"]]
    signs = Counter(m.group("currency", "limit", "unit") for m in marked)
    numbers = {m["number"] for m in found}
    alike = marked and 2 * len(found) > len(labels) and len(numbers) > 2 * len(signs)
    return marked[0][0] if alike else None
