"""Check a user's own PyTorch model and training step."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from parity.adapters.measure import answered, first_failure, require_dtype
from parity.cases.files import Case
from parity.cases.suite import extreme_case, training_case
from parity.checking.checker import check
from parity.checking.report import Report
from parity.checking.tolerances import initial_statistics
from parity.errors import ParityError
from parity.reference.architecture import has_adversary

# What hooks can see. The codes and the loss's terms show in the tensors that follow from them.
VISIBLE = re.compile(r"/(input|[lh]\d+|loss|W|b)$")


def visible(case: Case) -> Case:
    return replace(case, expected={n: a for n, a in case.expected.items() if VISIBLE.search(n)})


def check_torch(
    model: Any,
    step: Callable[..., Any],
    names: Mapping[str, Any],
    *,
    lambda_: float = 0.0,
    gamma: float = 1.0,
    k: int = 1,
    learning_rate: float = 1e-3,
    initialisation: bool = False,
    dtype: str = "float64",
) -> Report:
    """Run `step(x)` or `step(x, labels)` on ordinary and extreme cases of the model's own size.

    `names` maps `encoder/l1`, ..., `decoder/l1`, ... and any `adversary/l1`, ... to the model's
    `nn.Linear` layers or their names; a pair gives the mean's layer and the log-variance's.
    `initialisation` also judges the weights as they stand. The model is left as it was.
    """
    from parity.adapters import torch_layers, torch_watch  # late, as only this needs PyTorch

    require_dtype(dtype)
    layers = torch_layers.find_layers(model, names)
    settings = torch_layers.implied_settings(layers)
    if lambda_ and not has_adversary(settings):
        raise ParityError(f"lambda_ is {lambda_}, but names has no adversary/l1")
    settings |= {"lambda": lambda_, "gamma": gamma, "k": k, "learning_rate": learning_rate}
    takes = len(inspect.signature(step).parameters)

    def report(case: Case) -> Report:
        case = visible(answered(case))
        trace = torch_watch.watched(model, layers, lambda *batch: step(*batch[:takes]), case)
        return check(case, {name: trace[name] for name in case.expected if name in trace})

    def reports() -> Iterator[Report]:
        yield report(training_case("your-model", "", settings | {"steps": 2}, dtype))
        for extreme in "narrow", "wide":
            yield report(extreme_case(f"your-model-extreme-{extreme}", "", settings, dtype))
        if initialisation:
            drawing = settings | {"kind": "initialisation", "dtype": dtype}
            statistics = initial_statistics(settings["shapes"])
            weights = {n: torch_watch.joined(p) for n, p in torch_layers.parameters(layers).items()}
            yield check(Case("your-initialisation", "", drawing, {}, *statistics), weights)

    return first_failure("your-model", reports())
