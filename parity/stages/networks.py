"""What holds of any network: its rows stay apart, and so do its outputs and the classes."""

from itertools import combinations

import numpy as np

from parity.checking.findings import Cause
from parity.reference.operations import Tensors
from parity.stages.checklist import Checklist
from parity.stages.inputs import any_differs, arguments, changes_by_row, counted_calls, outputs
from parity.stages.record import Port, Step

STAGE = "inside the networks"
MOST_CLASSES = 24  # each costs a step, so of more only the first and the last are tried


def rows_mixed(network: str) -> Cause:
    return Cause(
        "rows-mixed",
        f"In the {network}, a row's output depends on other rows, with no batch normalisation.",
        "Look for a reshape after a transpose, and for a softmax or a mean over dimension 0.",
        declaration={"mixed_rows": True},
    )


def judge_rows(checklist: Checklist, port: Port, given: Tensors) -> None:
    """One row of the batch and of the posterior changes. So should only that row's outputs."""
    changed = {name: given[name].copy() for name in ("x", "encoder")}
    for table in changed.values():
        table[0] = table[-1]
    first, again, second = (
        port.run(batch, normalised=False) for batch in (given, given, given | changed)
    )
    if len({len(step.calls) for step in (first, again, second)}) > 1:
        return
    for place, call in counted_calls(first).items():
        if any_differs(outputs(call), outputs(again.calls[place]), checklist.tolerance):
            continue
        fed, gave = (
            changes_by_row(of(call), of(second.calls[place]), len(call.outputs[0]), share)
            for of, share in ((arguments, 0), (outputs, checklist.tolerance))
        )
        if fed.any() and gave[fed == 0].any():
            checklist.named(STAGE, rows_mixed(call.network))


def judge_columns(checklist: Checklist, step: Step) -> None:
    """A decoder may well repeat a pixel."""
    for call in (call for call in counted_calls(step).values() if call.network != "decoder"):
        columns = np.hstack(outputs(call)).T
        varying = columns[np.ptp(columns, axis=1) > 0]
        if len(np.unique(varying, axis=0)) < len(varying) and (varying != 0).all():
            diagnosis = f"Two of the {call.network}'s outputs are the same numbers."
            cure = "Give each a layer of its own, or its own part of one."
            checklist.named(STAGE, Cause("outputs-repeated", diagnosis, cure, inconsistent=True))


def judge_classes(checklist: Checklist, port: Port, given: Tensors) -> None:
    """A network that tells any two classes apart should tell all."""
    one_hot, seen = np.eye(given["s"].shape[1]), {}
    labels = range(len(one_hot))
    for label in sorted({*labels[: MOST_CLASSES // 2], *labels[-MOST_CLASSES // 2 :]}):
        step = port.run(given | {"s": np.vstack([one_hot[label], given["s"][1:]])})
        seen[label] = {call.network: outputs(call) for call in reversed(step.calls)}
    for network in sorted(seen[0].keys() & {"encoder", "decoder"}):
        pairs = list(combinations(seen, 2))
        alike = [
            (first, second)
            for first, second in pairs
            if not any_differs(seen[first][network], seen[second][network], 0)
        ]
        if 0 < len(alike) < len(pairs):
            diagnosis = "The {} cannot tell two classes of s apart: {} and {}."
            cure = "Give each class its own column, or its own embedding."
            found = Cause("classes-merged", diagnosis.format(network, *alike[0]), cure, True)
            checklist.named(STAGE, found)


def judge_networks(checklist: Checklist, port: Port, first: Step, given: Tensors) -> None:
    checklist.right(STAGE)
    if not checklist.declaration.mixed_rows:
        judge_rows(checklist, port, given)
    judge_columns(checklist, first)
    judge_classes(checklist, port, given)
