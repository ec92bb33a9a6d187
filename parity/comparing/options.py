"""Which of an optimiser's arguments differ from the original's. Asked only if its updates do."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from parity.checking.findings import Cause

Options = Mapping[str, Any]
FAMILIES = "adam", "rmsprop", "adagrad", "adadelta", "sgd"
# Chainer's names, and what PyTorch, Keras and Optax call the same.
ALIASES = {
    "lr": ("lr", "learning_rate"),
    "beta1": ("beta1", "betas[0]", "beta_1", "b1"),
    "beta2": ("beta2", "betas[1]", "beta_2", "b2"),
    "eps": ("eps", "epsilon"),
    "rho": ("rho", "alpha", "decay"),
    "momentum": ("momentum", "decay"),
    "amsgrad": ("amsgrad",),
    "nesterov": ("nesterov",),
    "max_norm": ("max_norm", "global_clipnorm"),
}
NAMES = {"lr": "learning-rate", "eps": "optimiser-epsilon", "max_norm": "clipping"}
EPSILON = {
    "PyTorch": "Use ChainerAdam, from parity.ports.torch_model, with eps={eps:g}.",
    "Flax": "Use optax.inject_hyperparams(optax.adam)(..., "
    "eps=lambda t: {eps:g} / (1 - {beta2:g} ** (t + 1)) ** 0.5).",
}
CLIPPING = {
    "Chainer": "optimizer.add_hook(GradientClipping({0:g}))",
    "PyTorch": "optimiser.register_step_pre_hook(clip), where clip(*_) calls "
    "clip_grad_norm_(weights, {0:g}) and returns nothing",
    "Keras": "global_clipnorm={0:g}",
    "Flax": "optax.clip_by_global_norm({0:g}), first in a chain",
}
COUPLED = {
    "Chainer": "optimizer.add_hook(WeightDecay({0:g}))",
    "PyTorch": "weight_decay={0:g}, and not in AdamW",
    "Keras": "an optimiser whose update_step first adds {0:g} * variable to the gradient",
    "Flax": "optax.add_decayed_weights({0:g}), before the optimiser in a chain",
}


def family(options: Options) -> str | None:
    name = options["class"].lower().replace("nesterovag", "sgd")
    return next((each for each in FAMILIES if each in name), None)


def shown(value: float) -> str:
    return str(value) if isinstance(value, bool) else f"{value:.6g}"


def differing(ours: Options, theirs: Options, framework: str, steps: int) -> Iterator[Cause]:
    if family(theirs) not in (None, family(ours)):
        yield Cause("optimiser", f"It is {theirs['class']}. {unexplained(ours).diagnosis}", "")
        return
    wanted = {"max_norm": 0} | dict(ours)
    if family(ours) == "sgd":
        wanted = {"momentum": 0, "nesterov": "Nesterov" in ours["class"]} | wanted
    found = {key: (key, 0.0) for key in ("max_norm", "momentum")}
    for key, names in ALIASES.items():
        for name in theirs.keys() & set(names):
            found[key] = name, 0 if theirs[name] is None else theirs[name]
    for key, (name, value) in found.items():
        if key not in wanted or not isinstance(value, float | int):
            continue
        if key == "eps" and family(ours) == "adam" and framework in EPSILON and "beta2" in found:
            equivalent = ours["eps"] / math.sqrt(1 - found["beta2"][1] ** steps)
            if not math.isclose(value, equivalent, rel_tol=1e-3):
                diagnosis = f"Chainer's Adam adds its epsilon of {ours['eps']:g} before the bias "
                diagnosis += f"correction. This one adds {value:g} after it."
                yield Cause(NAMES[key], diagnosis, EPSILON[framework].format(**ours))
        elif not math.isclose(value, wanted[key], rel_tol=1e-3 if key == "max_norm" else 1e-6):
            diagnosis = f"Its {name} is {shown(value)}, and the original's {shown(wanted[key])}."
            cure = f"Set {name} to {wanted[key]}."
            if key == "max_norm":
                cure = f"Use {CLIPPING[framework].format(wanted[key])}."
                cure = cure if wanted[key] else "Do not clip."
            yield Cause(NAMES.get(key, key), diagnosis, cure)
    if not theirs.get("own_step"):  # which may hold a decay that no argument shows
        yield from decay(ours, theirs, framework)


def decay(ours: Options, theirs: Options, framework: str) -> Iterator[Cause]:
    """A decay is added to the gradient, or else taken off the weights apart from it."""
    coupled, got = ours.get("weight_decay", 0), theirs.get("weight_decay") or 0
    apart = ours.get("eta", 0) * ours.get("weight_decay_rate", 0) / ours.get("lr", 1)
    is_apart = framework == "Keras" or theirs.get("decoupled_weight_decay", False)
    if framework == "Flax":  # its place in a chain decides, which cannot be read
        is_apart = bool(apart)
    if math.isclose(got, apart if is_apart else coupled, rel_tol=1e-6) and not (
        coupled if is_apart else apart
    ):
        return
    diagnosis = f"Its weight_decay is {got:g}. The original "
    if coupled:
        diagnosis += f"adds {coupled:g} times each weight to its gradient."
        cure = f"Use {COUPLED[framework].format(coupled)}."
    elif apart:
        diagnosis += f"takes {apart * ours['lr']:g} of each weight off it, whatever the rate."
        cure = f"Use AdamW with weight_decay={apart:g}, which it multiplies by the rate."
    else:
        diagnosis, cure = f"{diagnosis}has none.", "Set it to 0."
    yield Cause("weight-decay", diagnosis, cure)


def unexplained(ours: Options) -> Cause:
    given = (f"{name}={value}" for name, value in ours.items() if value and name != "class")
    diagnosis = f"The original's is {ours['class']}, with {', '.join(given)}."
    if ours["class"] == "NesterovAG":
        diagnosis += " It looks ahead by its new velocity, and the other frameworks' by the old."
    return Cause("update", diagnosis, "Compare their formulas, hooks and schedules.")
