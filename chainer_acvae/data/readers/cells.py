"""Part of one column, read as numbers or as labels."""

import contextlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainer_acvae.core import AcvaeError, flag, quoted, suggestion
from chainer_acvae.data.limits import MAX_MAGNITUDE
from chainer_acvae.data.readers import amounts

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity|nan))$"
# 1,234 and 1.234 are about one in some countries, and over a thousand in others.
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


class Missing(NamedTuple):
    """The user's choices of what is missing, and what is not."""

    everywhere: tuple[str, ...] = ()
    by_column: Mapping[str, list[str]] = {}
    real: frozenset[tuple[str, str]] = frozenset()  # a column, and a text that is a value there
    given: tuple[str, ...] = ()  # `na_values`, as it was typed

    def codes(self, column: str) -> tuple[str, ...]:
        codes = (*self.everywhere, *self.by_column.get(column, ()))
        return tuple(code for code in codes if (column, code) not in self.real)

    def blanks(self, column: str) -> tuple[str, ...]:
        return tuple(text for text in MISSING if (column, text) not in self.real)

    def option(self, codes: Mapping[str, Sequence[str]], is_real_elsewhere: bool) -> str:
        """The flag that adds these columns' codes."""
        if is_real_elsewhere:
            more = [f"{column}={','.join(own)}" for column, own in codes.items()]
        else:
            more = [",".join(dict.fromkeys(code for own in codes.values() for code in own))]
        return flag("na_values", [*self.given, *more] if self.given or more[1:] else more[0])


class Origin(NamedTuple):
    source: str
    decimal: str | None = "."  # None if the file does not show which mark it uses
    missing: Missing = Missing()


class Cells:
    def __init__(
        self,
        load: Callable[[], pa.Array],
        rows: np.ndarray,
        column: str,
        origin: Origin,
        parsed: np.ndarray | None = None,
    ) -> None:
        """`rows` count from 1. With `parsed`, from `numbers_of`, the text may never be loaded."""
        self._load, self.rows, self.column, self._parsed = load, rows, column, parsed
        self.origin, self.source, self.decimal = origin, origin.source, origin.decimal

    @cached_property
    def raw(self) -> pa.Array:
        return self._load()

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, chosen: np.ndarray) -> "Cells":
        if chosen.all():
            return self
        parsed, load = None if self._parsed is None else self._parsed[chosen], self._load
        return Cells(
            lambda: load().filter(chosen), self.rows[chosen], self.column, self.origin, parsed
        )

    def blanked(self, gone: np.ndarray) -> "Cells":
        """With these cells taken for missing."""
        kept = pa.array(np.arange(len(self)), mask=gone)
        return Cells(lambda: self.raw.take(kept), self.rows, self.column, self.origin)

    def error(self, index: int | np.integer, problem: str) -> AcvaeError:
        is_lone_value = len(self) == 1 and self.rows[index] == 1
        place = self.source if is_lone_value else f"{self.source}, row {self.rows[index]}"
        return AcvaeError(
            f"{place}: {quoted(self.column)} is "
            f"{quoted(self._values[int(index)].as_py())}, {problem}"
        )

    @cached_property
    def missing(self) -> np.ndarray:
        if self._parsed is not None:
            return np.isnan(self._parsed)
        return self._values.is_null().to_numpy(zero_copy_only=False)

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """In float64, with NaN where a cell is missing; None if any cell is not a number."""
        if self._parsed is not None:
            return self._parsed
        values = self._with_points(self._values)
        try:
            pc.cast(values[:8], pa.float64(), safe=False)  # a cast is slow to fail
            return pc.cast(values, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None

    def finite_numbers(self) -> np.ndarray:
        """`numbers`, or an error that points at the first cell that is none."""
        if self._parsed is not None:
            return self._parsed
        if self.numbers is None:
            raise self.not_a_number()
        wild = ~(np.abs(self.numbers) <= MAX_MAGNITUDE) & ~self.missing
        if wild.any():
            raise self.error(
                wild.argmax(), f"but numbers must be finite, and within ±{MAX_MAGNITUDE:g}"
            )
        if self.decimal is None and _is_text(self._values):
            first = pc.index(pc.match_substring_regex(self._values, AMBIGUOUS), True).as_py()
            if first >= 0:
                raise self.error(
                    first,
                    "and the file does not show whether that marks decimals or thousands: "
                    "save it with commas between cells and decimal points",
                )
        return self.numbers

    def not_a_number(self, advice: str = "") -> AcvaeError:
        """`advice` is for text that may be a label."""
        text = next(iter(self.texts()))
        first, mark = pc.index(self._values, text).as_py(), "point"
        if self.decimal == ",":
            mark = "comma"
        problem = f"not a plain number (digits and a decimal {mark})"
        if cause := amounts.cause(text):
            cure = "format the column as plain numbers, and save it again"
            return self.error(first, f"{problem}, as it has {cause}: {cure}")
        return self.error(first, problem + advice)

    def texts(self) -> Counter[str]:
        """The cells that are not numbers, in the order of first occurrence."""
        return Counter(self._values.filter(pc.invert(self._is_number)).to_pylist())

    @property
    def _is_number(self) -> pa.Array:
        return pc.match_substring_regex(self._with_points(self._values), NUMBER)

    def missing_words(self) -> list[str]:
        """How the missing cells are written, where that could be a label, as NA is."""
        written = self.only(self.missing).as_given()
        if not _is_text(written):
            return []
        words = set(written.unique().to_pylist()).difference(self.origin.missing.codes(self.column))
        return [word for word in MISSING if word in words and word[:1].isalpha()]

    def are_words(self) -> bool:
        return self.numbers is None and not self._is_number.true_count

    def are_fractions(self) -> bool:
        return self.numbers is not None and bool((self.numbers > np.floor(self.numbers)).any())

    def count_the_rows(self) -> bool:
        numbers = self.numbers
        return numbers is not None and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())

    def labels(self, most: int | None = None) -> tuple[np.ndarray, list[str]]:
        """Each cell's place in a list of labels, or -1 where it is missing; and that list.

        The list is in the order of first occurrence, and is cut off after `most`.
        """
        encoded = pc.dictionary_encode(self._values)
        distinct = encoded.dictionary[:most].to_numpy(zero_copy_only=False)
        return encoded.indices.fill_null(-1).to_numpy(), [self._label(str(v)) for v in distinct]

    def category_numbers(
        self, categories: Sequence[str], new: dict[str, int] | None = None
    ) -> np.ndarray:
        """Each cell's place among the categories, even if it is spelt a little differently.

        With `new`, other labels are numbered on from the categories, and noted there.
        """
        codes, labels = self.labels()
        exact = {label: number for number, label in enumerate(categories)}
        numbers = np.full(len(labels) + 1, np.nan)  # the last is for code -1
        spelt: dict[str | float, list[int]] = {}
        if not exact.keys() >= set(labels):
            for number, known in enumerate(categories):
                spelt.setdefault(spelling(known), []).append(number)
        for code, label in enumerate(labels):
            alike = [exact[label]] if label in exact else spelt.get(spelling(label), [])
            if len(alike) == 1:
                numbers[code] = alike[0]
            elif not alike and new is not None:
                numbers[code] = new.setdefault(label, len(categories) + len(new))
            else:
                problem = f"a category that training did not see; {suggestion(label, categories)}"
                raise self.error((codes == code).argmax(), problem)
        return numbers[codes]

    def are_codes(self) -> bool:
        """Whether whole numbers are written like 007, or any were stored as categories."""
        if self._parsed is None and pa.types.is_dictionary(self.raw.type):
            return True
        numbers = self.numbers
        if numbers is None or (numbers != np.rint(numbers)).any() or not _is_text(self._values):
            return False
        return bool(pc.match_substring_regex(self._values, r"^0\d+$").true_count)

    def as_given(self) -> pa.Array:
        """For copying to an output: nothing is taken for a number or for missing."""
        values = self.raw.dictionary_decode() if pa.types.is_dictionary(self.raw.type) else self.raw
        if values.type in (pa.string(), pa.large_string(), pa.string_view(), pa.binary()):
            return pc.utf8_trim_whitespace(values.cast(pa.string()))
        return values

    def _label(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")  # these look the same
        if self.decimal != ".":
            text = re.sub(r"^([+-]?\d+),(\d+)$", r"\1.\2", text)
        if re.fullmatch(r"-?\d\.\d+e[+-]\d\d", text):  # as np.savetxt writes every number
            text = str(float(text))
        # One missing value makes pandas hold, and write, whole numbers as 1.0.
        text = re.sub(r"^(-?\d+)\.0+$", r"\1", text)
        return "0" if text == "-0" else text

    @cached_property
    def _values(self) -> pa.Array:
        """Integers, floats or trimmed text, with a null for each missing cell."""
        values, absent = self._plain(), self.origin.missing.codes(self.column)
        if not absent:
            return values
        numbers = values
        if _is_text(values):
            values = _without(values, pc.is_in(values, pa.array(absent)))
            texts = self._with_points(values)
            numbers = pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, None)
        kind = values.type if pa.types.is_floating(values.type) else pa.float64()
        codes = pa.array([float(text) for text in absent if re.match(NUMBER, text)], kind)
        return _without(values, pc.is_in(pc.cast(numbers, kind, safe=False), codes))

    def _plain(self) -> pa.Array:
        values = self.raw
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if pa.types.is_integer(values.type):
            return values
        if pa.types.is_floating(values.type):
            values = values.cast(pa.float32()) if values.type == pa.float16() else values
            return _without(values, pc.is_nan(values))
        if pa.types.is_boolean(values.type):
            return pc.if_else(values, "True", "False")
        try:
            values = pc.utf8_trim_whitespace(values.cast(pa.string()))
        except pa.ArrowException:
            raise AcvaeError(
                f"{self.source}: {quoted(self.column)} holds {values.type}, not numbers or text"
            ) from None
        blanks = pa.array(self.origin.missing.blanks(self.column))
        return _without(values, pc.is_in(values, blanks))

    def _with_points(self, values: pa.Array) -> pa.Array:
        if self.decimal == "." or not _is_text(values):
            return values
        # Among decimal commas a point marks thousands, and must not pass for a decimal point.
        values = pc.replace_substring(values, ".", "'") if self.decimal else values
        return pc.replace_substring(values, ",", ".")


def numbers_of(columns: Sequence[pa.Array], name: str, origin: Origin) -> np.ndarray | None:
    """A row of finite numbers or NaN for each column; None if any needs a closer look.

    They have one type, and the missing values of the column `name`.
    """
    kind = columns[0].type
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_string(kind)):
        return None
    joined = pa.concat_arrays(columns)
    if origin.decimal == "." and not origin.missing.codes(name):  # most often nothing to tidy
        with contextlib.suppress(pa.ArrowException):
            pc.cast(joined[:8], pa.float64(), safe=False)
            numbers = pc.cast(joined, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if np.abs(numbers).max() <= MAX_MAGNITUDE:
                return numbers.reshape(len(columns), -1)
    with contextlib.suppress(AcvaeError):
        cells = Cells(lambda: joined, np.arange(len(joined)), name, origin)
        if cells.numbers is not None:
            return cells.finite_numbers().reshape(len(columns), -1)
    return None


def spelling(label: str) -> str | float:
    """What is left of a label without its case, a final full stop or a number's format."""
    if re.match(r"^[+-]?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d+)?$", label):
        return float(label)
    words = unicodedata.normalize("NFKC", label).casefold().split()
    return " ".join(words).removesuffix(".").removeprefix("'")  # the apostrophe of our outputs


def _is_text(values: pa.Array) -> bool:
    return pa.types.is_string(values.type)


def _without(values: pa.Array, missing: pa.Array) -> pa.Array:
    return pc.if_else(missing, None, values) if missing.true_count else values
