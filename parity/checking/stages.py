"""The stages of a case, and a reference that computes each from the port's own inputs to it."""

import functools
import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from parity.cases.files import Case
from parity.checking.tolerances import run
from parity.mistakes.mistake import Mistake
from parity.reference.architecture import layer_shapes
from parity.reference.operations import Array, Tensors

# By a tensor's name within its step. The first pattern that fits gives the stage.
STAGES = {
    r"main/grad/": "main gradients",
    r"main/[mv]/": "main moments",
    r"main/weight/": "main update",
    r"main/loss": "main loss",
    r"adversary/grad/": "adversary's gradients",
    r"adversary/[mv]/": "adversary's moments",
    r"adversary/weight/": "adversary's update",
    r"adversary/loss": "adversary's loss",
    r"adversary/adversary/input": "adversary's codes",
    r"main/(\w+)/input": r"\1's input",
    r"\w+/\w+/l\d+$": "layers",
    r"\w+/\w+/h\d+$": "activations",
    r"main/(mean|ln_var)": "posterior",
    r"main/z": "sampling",
    r"main/kl": "KL",
    r"main/(\w+)_kl": r"\1 KL",
    r"main/mmd": "MMD",
    r"main/decoder/nll": "reconstruction",
    r"main/predictor/nll": "prediction",
    r"\w+/adversary/nll": "adversary's term",
    r"[mv]/": "moments",
    r"weight/": "update",
    r"grad/": "gradient",
    r"value": "value",
    r"": "initialisation",
}


@functools.cache
def stage_of(name: str) -> str:
    key = name.partition("/")[2]
    found = ((re.match(pattern, key), stage) for pattern, stage in STAGES.items())
    return next(match.expand(stage) for match, stage in found if match)


def with_nan_in(case: Case, layer: str) -> Case:
    bias = f"weight/{layer}/b"
    inputs = case.inputs | {bias: np.nan * case.inputs[bias]}
    return replace(case, inputs=inputs, settings=case.settings | {"steps": 1})


@functools.lru_cache(maxsize=4)
def stages_after(case: Case) -> dict[tuple[str, str], set[str]]:
    """For each turn and layer, the stages through which its gradient comes back."""
    after: dict[tuple[str, str], set[str]] = {}
    for layer in layer_shapes(case.settings) if case.settings["kind"] == "training" else ():
        for name, value in run(with_nan_in(case, layer)).items():
            if np.isnan(value).any() and not re.search("/(grad|m|v|weight)/", name):
                after.setdefault((name.split("/")[1], layer), set()).add(stage_of(name))
    return after


def following(case: Case, answer: Tensors, unknown: Collection[str]) -> type[Mistake]:
    """Goes on from each tensor of the answer in place of its own. What cannot be known, because
    it passes through an `unknown` stage and is not supplied, becomes NaN."""
    lost = {key for key, stages in stages_after(case).items() if stages & set(unknown)}

    class Following(Mistake):
        def ports_own(self, key: str, value: Array) -> Array:
            name = self.scope + key
            if name in answer:
                return answer[name].astype(case.settings["dtype"])
            return value * np.nan if stage_of(name) in unknown else value

        def keep(self, key: str, value: Array) -> Array:
            return self.ports_own(key, super().keep(key, value))

        def accumulate(self, name: str, gradient: Array) -> None:
            # An unknown formula has an unknown derivative.
            known = (self.scope.split("/")[1], name.rpartition("/")[0]) not in lost
            super().accumulate(name, gradient if known else gradient * np.nan)

        def update_parameter(self, optimiser: str, name: str, t: int) -> None:
            self.parameter = name
            super().update_parameter(optimiser, name, t)

        def adam_step(self, m: Array, v: Array, t: int, rate: float) -> Array:
            m, v = (self.ports_own(f"{key}/{self.parameter}", a) for key, a in (("m", m), ("v", v)))
            return super().adam_step(m, v, t, rate)

    return Following
