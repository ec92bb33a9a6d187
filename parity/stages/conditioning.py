"""Which networks see the nuisance: those whose output changes with it."""

import numpy as np

from parity.checking.findings import Cause
from parity.reference.operations import Tensors
from parity.stages.checklist import Checklist
from parity.stages.record import Port

STAGE = "conditioning"
# Whether the encoder sees s, and whether the decoder does.
CONDITIONINGS = {(True, True): "full", (False, True): "partial", (False, False): "basic"}
WHO = {
    "full": "The encoder and the decoder see s.",
    "partial": "The decoder sees s, and the encoder does not.",
    "basic": "Neither the encoder nor the decoder sees s.",
}


def judge_conditioning(checklist: Checklist, port: Port, given: Tensors) -> None:
    steps = port.run(given), port.run(given | {"s": np.roll(given["s"], 1, axis=1)})

    def sees(network: str) -> bool:
        first, second = (next(c for c in s.calls if c.network == network).outputs for s in steps)
        scale = max(np.abs(a).max() for a in first.values())
        changes = (np.abs(first[head] - second[head]).max() for head in first)
        return bool(max(changes) > checklist.tolerance * scale)

    if "decoder" not in port.sizes.outputs:
        return
    declaration = checklist.declaration
    found = CONDITIONINGS.get((sees("encoder"), sees("decoder")))
    if found is None:
        checklist.described(STAGE, "The encoder sees s and the decoder does not, as in no paper.")
    elif declaration.cond not in (None, found):
        cure = f'For cond="{declaration.cond}": {WHO[declaration.cond or ""].lower()}'
        checklist.named(STAGE, Cause(f"cond-{found}", WHO[found], cure, False, {"cond": found}))
    elif found == "basic" and declaration.method != "censored" and not declaration.cond:
        cure = "Give s to the decoder: Moyer et al.'s bound needs it."
        checklist.named(STAGE, Cause("cond-basic", WHO[found], cure, False, {"cond": found}))
    else:
        checklist.right(STAGE, found)
