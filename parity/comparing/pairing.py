"""Which layer of the port stands for which of the original."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from parity.cases.files import suggestion
from parity.comparing.program import Layer, Program, listed
from parity.errors import ParityError


class Pair(NamedTuple):
    """Several layers on a side stand side by side, as the mean's and the log-variance's do."""

    original: list[Layer]
    port: list[Layer]


def signature(program: Program, layer: Layer) -> tuple[str, int]:
    sizes = [(w.role.startswith("W"), program.start[w.name].size) for w in layer.weights]
    return layer.kind, sum(size for matrix, size in sizes if matrix) or sizes[0][1]


def find(program: Program, side: str, given: Any) -> list[Layer]:
    found, known = [], {layer.name: layer for layer in program.layers}
    for part in listed(given):
        endings = [name for name in known if name.endswith((f".{part}", f"/{part}"))]
        name = endings[0] if len(endings) == 1 and str(part) not in known else str(part)
        layers = [known[name]] if name in known else []
        if not (layers := layers or program.owned_by(part)):
            others = suggestion(str(part), known) or f"; it has {', '.join(known)}"
            raise ParityError(" ".join(f"the {side} has no layer {part}{others}".split()))
        found += layers
    return found


def by_name(ours: list[Layer], theirs: list[Layer]) -> Iterable[tuple[Layer, Layer]]:
    """Only if all of these like layers have namesakes. Numbers alone are no names."""
    for start in 0, -1:
        first, second = (
            {tuple(re.split("[./]", layer.name)[start:]): layer for layer in layers}
            for layers in (ours, theirs)
        )
        whole = first.keys() == second.keys() and len(first) == len(ours) == len(theirs)
        if whole and not any(name[-1].isdecimal() for name in first):
            return [(first[name], second[name]) for name in first]
    return []


def pair_layers(
    original: Program, port: Program, called: list[Layer], mapping: Mapping[Any, Any]
) -> tuple[list[Pair], list[Layer]]:
    """By the mapping, then by name, and then by kind and size in the order of the calls.

    Also gives the original's layers whose partners are a guess among equals."""
    pairs = [
        Pair(find(original, "original", ours), find(port, "port", theirs))
        for ours, theirs in mapping.items()
    ]
    mapped = [layer for pair in pairs for layer in (*pair.original, *pair.port)]
    for layer in (layer for layer in mapped if mapped.count(layer) > 1):
        raise ParityError(f"layers names {layer.name} twice")
    signs = {layer: signature(side, layer) for side in (original, port) for layer in side.layers}
    order = list(dict.fromkeys([*called, *signs]))

    def left() -> tuple[list[Layer], list[Layer]]:
        paired = {layer for pair in pairs for layer in (*pair.original, *pair.port)}
        free = [layer for layer in order if layer not in paired]
        return [a for a in free if a in original.layers], [a for a in free if a in port.layers]

    def groups(sized: bool) -> Iterable[tuple[list[Layer], list[Layer]]]:
        alike: dict[object, tuple[list[Layer], list[Layer]]] = defaultdict(lambda: ([], []))
        for side, layers in enumerate(left()):
            for layer in layers:
                alike[signs[layer] if sized else layer.kind][side].append(layer)
        return [group for group in alike.values() if len(group[0]) == len(group[1])]

    def add(matches: Iterable[tuple[Layer, Layer]]) -> None:
        pairs.extend(Pair([ours], [theirs]) for ours, theirs in matches)

    for group in groups(sized=True):
        add(by_name(*group))
    ours, theirs = ([layer for layer in side if layer in called] for side in left())
    matcher = SequenceMatcher(None, [signs[a] for a in ours], [signs[a] for a in theirs], False)
    for first, second, count in matcher.get_matching_blocks():
        add(zip(ours[first : first + count], theirs[second:], strict=False))
    unordered = (g for g in groups(sized=True) if g[0][1:] and {*g[0], *g[1]} - {*called})
    guessed = [layer for group in unordered for layer in group[0]]
    for sized in True, False:  # the last are of other sizes, and will be reported as such
        for group in groups(sized):
            add(zip(*group, strict=True))
    ours, theirs = ([layer for layer in side if layer.kind == "linear"] for side in left())
    sizes = {sum(signs[layer][1] for layer in side) for side in (ours, theirs)}
    if 1 in (len(ours), len(theirs)) and len(sizes) == 1:
        pairs.append(Pair(ours, theirs))
    return sorted(pairs, key=lambda pair: order.index(pair.original[0])), guessed
