"""From a column's survey to its kind and its categories, or to the reason why it has none."""

import re

import numpy as np

from chainer_acvae.core import AcvaeError, flag, leave_out, listed, quoted
from chainer_acvae.data.limits import MAX_CATEGORIES
from chainer_acvae.data.prepare.gaps import Gaps
from chainer_acvae.data.prepare.survey import PIXEL, Survey
from chainer_acvae.data.readers import amounts
from chainer_acvae.data.readers.cells import NUMBER, Cells
from chainer_acvae.data.readers.table import UNNAMED
from chainer_acvae.data.schema import Column

# A nuisance or target of whole numbers is a set of classes up to this many values.
MAX_NUMBERED_CLASSES = 20
MOST_MARKERS = 40
NUMBER_LIKE = re.compile(  # also with a currency, a short unit, thousands or an accountant's sign
    r"[-+−(']?[$€£]?\s?[-+−]?[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?([-%$€£)]|\s[^\d\s]{1,3})?"
)
WITH_UNIT = re.compile(r"[\d.,]+[^\d\s]{1,3}")  # 75kg; but a few such, as 1st and 2nd, are labels
IDENTIFIER_NAME = re.compile(r"((^|[\W_])(?i:id)|[a-z]I[dD])$")


def refuse_hopeless(source: str, surveys: list[Survey], gaps: Gaps) -> None:
    """Text among numbers; too many labels, at which the survey stopped; and empty columns."""
    if mixed := {s: s.not_numbers for s in surveys if s.not_numbers and _is_mostly_numbers(s)}:
        raise _text_among_numbers(mixed, [seen for seen in surveys if seen not in mixed])
    for seen in surveys:
        if seen.too_many and seen.holds_labels:
            _check_text(seen)
    rows, used = len(gaps.usable), gaps.usable.sum()
    empty = [s for s in surveys if gaps.dropped[s.name] == rows or 0 < used == gaps.filled[s.name]]
    if roles := [seen for seen in empty if seen.role != "feature"]:
        raise AcvaeError(f"{source}: column {quoted(roles[0].name)} has no values")
    if names := [seen.name for seen in empty]:
        if not names[1:]:
            raise AcvaeError(
                f"{source}: column {quoted(names[0])} has no values: {leave_out(*names)}"
            )
        problem = f"{len(names):,} columns have no values ({listed(names, 100)})"
        raise AcvaeError(f"{source}: {problem}. For each, {leave_out(*names)}")


def _text_among_numbers(mixed: dict[Survey, Cells], others: list[Survey]) -> AcvaeError:
    """Each cure says what it costs. Only text that holds no value is offered as missing."""
    seen, cells = next(iter(mixed.items()))
    texts = cells.texts()
    share = f"{texts.total():,} of {len(cells):,} rows"
    cure = "write a number in place of each"
    if not seen.too_many:
        as_labels = flag("kinds", {seen.name: "categorical"})
        cure += f", or give {as_labels}, which makes {len(seen.first_rows):,} unordered categories"
    if ranges := list(filter(amounts.RANGE.fullmatch, texts)):
        problem = f"mixes numbers and ranges, such as {listed(ranges[:3])} ({share})"
        if texts.total() == len(cells):
            problem = f"holds ranges, such as {listed(ranges[:3])}"
        return _error(seen, f"{problem}. To keep every row, {cure}")
    advice = f"; such text is in {share}. To keep every row, {cure}"
    markers = {each.name: _markers(their) for each, their in mixed.items()}
    if markers[seen.name]:
        markers = {name: own for name, own in markers.items() if own}
        labels = {label for other in others for label in other.first_rows}
        is_label = any(m in labels or "=" in m for own in markers.values() for m in own)
        option = cells.origin.missing.option(markers, is_real_elsewhere=is_label)
        advice += f". To take the text for missing, give {option}; training then drops those rows"
        if seen.role == "feature":
            advice += (
                f", unless {flag('missing', 'fill')} gives them the mean. To keep what the text "
                "means too, first add a column that says yes in those rows and no in the others"
            )
    return cells.not_a_number(advice)


def _markers(cells: Cells) -> list[str]:
    """Its texts, if all may stand for a missing value. The flag would cut some at their commas."""
    texts = list(cells.texts())
    are_whole = all([text] == amounts.markers_in([text], cells.decimal) for text in texts)
    are_markers = len(texts) <= MOST_MARKERS and all(map(amounts.is_marker, texts))
    return texts if are_whole and are_markers else []


def column(seen: Survey) -> Column:
    """Means, scales and fills are fitted later."""
    labels = sorted(seen.first_rows, key=str if seen.too_many else _natural_order)
    if len(labels) == 1 and seen.role != "feature":
        problem = f"has one value, {quoted(labels[0])}; a {seen.role} needs two or more"
        if seen.lost:
            problem += (
                f": every row of {listed(seen.lost)} was dropped for a missing value, "
                f"and {flag('missing', 'fill')} keeps such rows"
            )
        raise _error(seen, problem)
    if seen.is_text:
        _check_text(seen)
    elif not seen.kind and _is_numbering(seen):
        raise _identifiers(seen, f", or keep it with {flag('kinds', {seen.name: 'gaussian'})}")
    kind = seen.kind or _fitting_kind(seen, labels)
    if kind == "gaussian":
        return Column(seen.name, kind)
    if seen.role != "feature":
        if kind == "bernoulli" and len(labels) != 2:
            raise _error(seen, "cannot be bernoulli: it has more than two values")
        kind = "categorical"
    if kind == "bernoulli":
        if seen.kind and not seen.is_text and seen.low >= 0 and seen.high <= 1:
            return Column(seen.name, kind)
        if len(labels) != 2:
            cure = f"for bytes, give {flag('kinds', {seen.name: PIXEL})}"
            raise _error(seen, f"cannot be bernoulli, which takes two values or 0..1; {cure}")
    return Column(seen.name, kind, tuple(labels), lost=seen.lost)


def _fitting_kind(seen: Survey, labels: list[str]) -> str:
    if seen.is_text:
        return "bernoulli" if len(labels) == 2 else "categorical"
    if seen.measured:
        return "bernoulli" if labels == ["0", "1"] else "gaussian"
    if seen.whole and len(labels) == 2:
        return "bernoulli"
    if seen.whole and seen.role != "feature" and len(labels) <= MAX_NUMBERED_CLASSES:
        return "categorical"
    return "gaussian"


def names_the_rows(seen: Survey) -> bool:
    """R's row names or pandas' index, where as a feature it would be refused for identifiers."""
    if seen.role != "feature" or seen.kind or not UNNAMED.fullmatch(seen.name):
        return False
    return seen.distinct if seen.is_text else _is_numbering(seen)


def _is_numbering(seen: Survey) -> bool:
    dense = seen.high - seen.low < 2 * seen.count
    telling = dense or seen.rising or bool(IDENTIFIER_NAME.search(seen.name))
    return seen.distinct and seen.whole and telling and not seen.measured


def _is_mostly_numbers(seen: Survey) -> bool:
    if seen.kind:
        return False
    labels = list(seen.first_rows)
    number_like = sum(bool(NUMBER_LIKE.fullmatch(label)) for label in labels)
    if len(labels) > MAX_NUMBERED_CLASSES:
        number_like = max(number_like, sum(bool(WITH_UNIT.fullmatch(x)) for x in labels))
    is_hopeless = seen.distinct or seen.too_many  # as labels; else amounts only get a warning
    return 2 * number_like > len(labels) or bool(is_hopeless and amounts.example(labels))


def _check_text(seen: Survey) -> None:
    labels = list(seen.first_rows)
    if seen.distinct and not seen.kind:
        raise _identifiers(seen, "")
    if seen.too_many:
        limit = f"has more than {MAX_CATEGORIES:,} categories, which is the limit"
        cure = f"group them, or {leave_out(seen.name)}"
        raise _error(seen, f"{limit} ({listed(labels[:3])}, ...): {cure}")


def _identifiers(seen: Survey, advice: str) -> AcvaeError:
    cure = leave_out(seen.name) if seen.role == "feature" else "name another column"
    return _error(seen, f"has a different value in every row, as identifiers do: {cure}{advice}")


def _error(seen: Survey, problem: str) -> AcvaeError:
    role = "column" if seen.role == "feature" else f"the {seen.role}"
    return AcvaeError(f"{seen.source}: {role} {quoted(seen.name)} {problem}")


def _natural_order(label: str) -> tuple[float, str]:
    is_number = re.match(NUMBER, label) and not label[-1].isalpha()
    return (float(label) if is_number else np.inf, label)
