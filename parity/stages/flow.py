"""Does each network's term reach the encoder? Gradients are compared with finite differences."""

import math

import numpy as np

from parity.cases.suite import generator
from parity.checking.findings import cause
from parity.mistakes.adversary import AdversaryTermDetached
from parity.mistakes.posterior import SampleDetached
from parity.reference.operations import Array, Tensors
from parity.stages.checklist import Checklist
from parity.stages.record import Port, Step

STAGE = "gradient to the encoder"
# The step of a finite difference, and the share by which it may be off where ReLUs have kinks.
STEPS = {"float64": (1e-6, 1e-3), "float32": (1e-2, 0.05)}


def weighted_output(step: Step, network: str, at: Step) -> float:
    """The network's outputs in one step, times the gradients at them in another."""
    total = 0.0
    for backward in at.losses["main"]:
        for call, gradient in backward.at_outputs.items():
            if call.network == network:
                outputs = step.calls[at.calls.index(call)].outputs
                total += float((gradient * np.hstack([outputs[i] for i in sorted(outputs)])).sum())
    return total


def factor(port: Port, given: Tensors, step: Step, network: str, half: int) -> float | None:
    """The gradient that reaches the mean (half 0) or the second head through a network, as a
    multiple of the true one. None if the true one is 0, and NaN if it cannot be measured."""
    size, slack = STEPS[port.sizes.dtype]
    gradient = sum(b.through.get(network, 0 * given["encoder"]) for b in step.losses["main"])
    direction: Array = np.zeros_like(given["encoder"])
    part, own = np.hsplit(direction, 2)[half], np.hsplit(np.asarray(gradient), 2)[half]
    part += own if own.any() else generator("direction").randn(*own.shape)
    direction /= np.abs(direction).max()

    def measure(size: float) -> float | None:
        ahead, behind = (
            weighted_output(port.run(given | {"encoder": given["encoder"] + move}), network, step)
            for move in (size * direction, -size * direction)
        )
        slope = float((gradient * direction).sum())
        return slope * 2 * size / (ahead - behind) if ahead != behind else None

    first = measure(size)
    if first is None or first == 0 or abs(first - 1) <= slack:
        return first and 1
    second = measure(size / 4) or math.nan
    if abs(second - 1) <= slack:
        return 1
    return second if abs(second - first) <= slack * abs(second) else math.nan


def judge_flow(checklist: Checklist, port: Port, given: Tensors) -> tuple[float, float]:
    """Gives the factor, with its uncertainty, on the adversary's gradient to the encoder."""
    step = port.run(given, detailed=True)
    reached = [
        call.network
        for backward in step.losses["main"]
        for call, gradient in backward.at_outputs.items()
        if call.network != "encoder" and gradient.any()
    ]
    factors = {
        network: [factor(port, given, step, network, half) for half in (0, 1)]
        for network in dict.fromkeys(reached)
    }
    checklist.right(STAGE)
    measured = {network: [f for f in pair if f is not None] for network, pair in factors.items()}
    if measured.keys() - {"adversary"} and not any(map(any, measured.values())):
        checklist.named(STAGE, *[cause(SampleDetached)] * any(measured.values()))
        return -1 if step.one_loss else 1, 0
    reach, slack = 1.0, STEPS[port.sizes.dtype][1]
    for network, found in measured.items():
        if any(map(math.isnan, found)):
            checklist.not_seen(STAGE, f"finite differences through the {network} do not settle")
        elif network == "adversary" and found and math.isclose(found[0], found[-1], rel_tol=slack):
            reach = found[0]
        elif set(found) - {1}:
            times = " and ".join(f"{each:.3g}" for each in found)
            text = f"Through the {network}, the gradients at the mean and the second head are "
            checklist.described(STAGE, f"{text}{times} times the true ones. Look for a detach.")
    if reach == 0 and not step.one_loss:
        checklist.named(STAGE, cause(AdversaryTermDetached))
        return 1, 0
    return reach, 0 if reach == 1 else slack * abs(reach)
