"""Check a user's own PyTorch model and training step."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from parity.checking.declaration import SETTINGS, declared, require, require_count, require_dtype
from parity.checking.report import Report
from parity.errors import ParityError

DECLARABLE = [name for name in SETTINGS if name not in ("activation", "adversary")]
UNJUDGED = (
    "the networks' layers and activations, which parity.compare judges",
    "evaluation mode",
    "your data, and what your loop does between steps",
    "rounding under autocast or torch.compile, which are turned off",
)


def check_torch(
    model: Any,
    step: Callable[..., Any],
    names: Mapping[str, Any],
    *,
    shape: Sequence[int] | None = None,
    initialisation: bool = False,
    dtype: str = "float64",
    **declaration: Any,
) -> Report:
    """Run `step(x)`, `step(x, labels)` or `step(x, labels, y)`, and judge each of its stages.

    `names` maps `encoder`, `decoder` and any `adversary` or `predictor` to a module, its name,
    or a list of those that follow each other; a tuple gives the mean's layer and ln_var's.
    `shape` is that of a row of x, and `initialisation` also judges the weights as they stand.
    Other keywords, such as `lambda_`, `method` and `optimiser`, declare what the port means to
    be. The model and its optimisers are left as they were.
    """
    # Late, as only this needs PyTorch.
    from parity.adapters.pytorch.examination import examine
    from parity.adapters.pytorch.initialisation import judge_initialisation
    from parity.adapters.pytorch.networks import find_networks

    require_dtype(dtype)
    meant = declared(declaration, DECLARABLE)
    require(shape is None or isinstance(shape, Sequence), "shape", "a tuple of sizes", shape)
    for size in shape or ():
        require_count("each size in shape", size)
    networks = find_networks(model, names)
    needs = {"adversary": "censoring", "predictor": "prediction", "decoder": "reconstruction"}
    for network, term in needs.items():
        if meant.weight(term) and network not in networks:
            why = (
                f"lambda_ is {meant.lambda_}" if term == "censoring" else f"the loss needs a {term}"
            )
            raise ParityError(f"{why}, but names has no {network}")
    checklist = examine(model, step, networks, meant, tuple(shape or ()), dtype)
    if initialisation:
        judge_initialisation(checklist, networks)
        return checklist.report("your-model", declaration, *UNJUDGED)
    return checklist.report("your-model", declaration, *UNJUDGED, "the first weights")
