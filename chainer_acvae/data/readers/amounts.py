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
    r"(?P<unit>(?!(st|nd|rd|th|[eE][-+]\d+)$)([^\d\s.,:/_+)\-–]|/(?=\D))\S{0,14}(\s[^\d\s]{1,6})?)?\)?"
)
THOUSANDS = re.compile(r"[-+]?\d{1,3}([.,'’\s]\d{3})+([.,]\d+)?")
IN_BRACKETS = re.compile(r"\(\d+(\.\d+|,\d\d?)?\)")
TRAILING_MINUS = re.compile(r"[\d.,'’\s]*\d\s?[-−]")
RANGE = re.compile(
    r"(?i)\D{0,3}\d[\d.,]*\D{0,7}(-|–|\.\.|to)\D{0,4}\d[^-–]*"  # 20%-<30%
    r"|[>≥].*\d.*|[<≤].*\d.*%|.*\d\S?\s?\+"  # >60, <20%, 65+
    r"|(under|over|below|above|up to|(less|more) than) \D?\d.*|.*\d.* (or|and) \w+"
)
BELOW_A_LIMIT = re.compile(r"[<≤]=?\s?[\d.,]+([eE]-?\d+)?")
LIMIT_WITH_COMMA = re.compile(r"([<>≤≥]=?\s?\d+,\d+)(?=\s*(?:,|$))")


def cause(text: str) -> str | None:
    """What keeps an amount from being a number, where it can hardly be a label."""
    if TRAILING_MINUS.fullmatch(text):
        return "its minus sign at the end"
    if not (found := AMOUNT.fullmatch(text)):
        return None
    if found["currency"] or re.fullmatch(CURRENCY, found["unit"] or ""):
        return "a currency sign"
    if found["unit"] == "%":
        return "a per cent sign"
    if IN_BRACKETS.fullmatch(text):
        return "brackets, perhaps for a minus sign"
    if THOUSANDS.fullmatch(text.strip("()")):
        return "a thousands separator"
    return "a decimal comma" if re.fullmatch(r"[-+]?\d+,\d+", text) else None


def is_marker(text: str) -> bool:
    """Whether it may stand for a value that is not known, as <LOD, <0.1 and 'refused' do."""
    has_number = any(map(str.isnumeric, text)) and text != "#DIV/0!"
    return not has_number or bool(BELOW_A_LIMIT.fullmatch(text))


def markers_in(given: Iterable[str], decimal: str | None) -> list[str]:
    """Commas separate them, but not the one of <0,5 in a file that may have decimal commas."""
    if decimal == ".":
        return items(given)
    parts = [part for text in given for part in LIMIT_WITH_COMMA.split(text)]
    limits = list(filter(LIMIT_WITH_COMMA.fullmatch, parts))
    return limits + items(part for part in parts if part not in limits)


def example(labels: Sequence[str]) -> str | None:
    """One of the labels, if most are different numbers with the same few signs or units."""
    found = [m for m in map(AMOUNT.fullmatch, labels) if m]
    marked = [m for m in found if m["currency"] or m["limit"] or m["unit"]]
    signs = Counter(m.group("currency", "limit", "unit") for m in marked)
    numbers = {m["number"] for m in found}
    alike = marked and 2 * len(found) > len(labels) and len(numbers) > 2 * len(signs)
    return marked[0][0] if alike else None
