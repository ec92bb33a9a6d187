"""Part of one column, read as numbers or as labels."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chainer_acvae.core import AcvaeError, quoted, suggestion
from chainer_acvae.data.limits import MAX_MAGNITUDE

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity|nan))$"
# 1,234 and 1.234 are about one in some countries, and over a thousand in others.
AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True)
class Cells:
    raw: pa.Array
    rows: np.ndarray  # for messages: each cell's row, counted from 1
    column: str
    source: str
    decimal: str | None

    def __len__(self) -> int:
        return len(self.raw)

    def only(self, chosen: np.ndarray) -> "Cells":
        if chosen.all():
            return self
        return replace(self, raw=self.raw.filter(chosen), rows=self.rows[chosen])

    def error(self, index: int | np.integer, problem: str) -> AcvaeError:
        is_lone_value = len(self) == 1 and self.rows[index] == 1
        place = self.source if is_lone_value else f"{self.source}, row {self.rows[index]}"
        return AcvaeError(
            f"{place}: {quoted(self.column)} is "
            f"{quoted(self._values[int(index)].as_py())}, {problem}"
        )

    @cached_property
    def missing(self) -> np.ndarray:
        return self._values.is_null().to_numpy(zero_copy_only=False)

    @cached_property
    def numbers(self) -> np.ndarray | None:
        """In float64, with NaN where a cell is missing; None if any cell is not a number."""
        values = self._with_points()
        try:
            pc.cast(values[:8], pa.float64(), safe=False)  # a cast is slow to fail
            return pc.cast(values, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            return None

    def finite_numbers(self, advice: str = "") -> np.ndarray:
        """`numbers`, or an error that points at the first cell that is none."""
        if self.numbers is None:
            is_number = pc.match_substring_regex(self._with_points(), NUMBER).fill_null(True)
            mark = "comma" if self.decimal == "," else "point"
            raise self.error(
                pc.index(is_number, False).as_py(),
                f"not a plain number (digits and a decimal {mark}, with no unit or thousands "
                f"separator){advice}",
            )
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

    def labels(self, most: int | None = None) -> tuple[np.ndarray, list[str]]:
        """Each cell's place in a list of labels, or -1 where it is missing; and that list.

        The list is in the order of first occurrence, and is cut off after `most`.
        """
        encoded = pc.dictionary_encode(self._values)
        distinct = encoded.dictionary[:most].to_numpy(zero_copy_only=False)
        return encoded.indices.fill_null(-1).to_numpy(), [self._label(str(v)) for v in distinct]

    def category_numbers(self, categories: Sequence[str]) -> np.ndarray:
        """Each cell's place among the categories, even if it is spelt a little differently."""
        codes, labels = self.labels()
        exact = {label: number for number, label in enumerate(categories)}
        numbers = np.full(len(labels) + 1, np.nan)  # the last is for code -1
        for code, label in enumerate(labels):
            alike = [label]
            if label not in exact:
                alike = [known for known in exact if spelling(known) == spelling(label)]
            if len(alike) != 1:
                problem = f"a category that training did not see; {suggestion(label, categories)}"
                raise self.error((codes == code).argmax(), problem)
            numbers[code] = exact[alike[0]]
        return numbers[codes]

    def are_codes(self) -> bool:
        """Whether whole numbers are written like 007, or any were stored as categories."""
        if pa.types.is_dictionary(self.raw.type):
            return True
        if not _is_text(self._values) or self.numbers is None or (self.numbers % 1).any():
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
        return _without(values, pc.is_in(values, pa.array(MISSING)))

    def _with_points(self) -> pa.Array:
        if self.decimal == "." or not _is_text(self._values):
            return self._values
        # Among decimal commas a point marks thousands, and must not pass for a decimal point.
        values = pc.replace_substring(self._values, ".", "'") if self.decimal else self._values
        return pc.replace_substring(values, ",", ".")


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
