"""Find weights that shape a network's output, and that no gradient reaches."""

from collections.abc import Collection

from parity.checking.findings import Cause
from parity.checking.report import abridged
from parity.reference.operations import Tensors
from parity.stages.checklist import Checklist
from parity.stages.inputs import any_differs, counted_calls, outputs
from parity.stages.record import Port
from parity.stages.turns import PLAYERS


def judge_frozen(checklist: Checklist, port: Port, given: Tensors, still: Collection[str]) -> None:
    """Weights that stay `still` may just be unused, so they are moved to see if it matters."""
    if not still or checklist.declaration.frozen:
        return
    first = counted_calls(port.run(given))

    def matter(names: Collection[str]) -> bool:
        later = port.run_with_moved(names, given).calls
        return any(
            any_differs(outputs(call), outputs(later[place]), checklist.tolerance)
            for place, call in first.items()
            if place < len(later)
        )

    if not matter(still):
        return
    if matter([]):
        checklist.not_seen(PLAYERS, "some weights get no gradient, and may or may not be in use")
        return
    diagnosis = (
        f"Weights that are in use get no gradient, among {', '.join(abridged(sorted(still)))}."
    )
    cure = "Set their requires_grad, and look for a detach or no_grad after them."
    checklist.named(PLAYERS, Cause("frozen-weights", diagnosis, cure, declaration={"frozen": True}))
