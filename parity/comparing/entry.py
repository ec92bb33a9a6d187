"""Compare a Chainer model with its port."""

import importlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from parity.checking.declaration import require, require_count
from parity.checking.findings import Cause
from parity.checking.report import abridged
from parity.comparing import causes
from parity.comparing.program import named
from parity.comparing.report import Comparison
from parity.errors import ParityError

# By the package that a model's class comes from. Keras first, as its layers may be PyTorch's too.
PACKAGES = {"keras": "Keras", "torch": "Torch", "flax": "Flax", "chainer": "Chainer"}
SKIPPABLE = {
    "initialisation": "the first weights",
    "extremes": "large values",
    "evaluation": "evaluation mode",
    "updates": "the optimisers",
    "batch_size": "other batch sizes",
}
ALWAYS_UNJUDGED = (
    "your training loop (the order of its turns, its clearing of gradients, its schedules)",
    "your data and your seeds",
    "paths that this batch does not take",
)


def program(side: str, given: Any) -> Any:
    """The `Program` of the model's framework."""
    if type(given) not in (tuple, list) or len(given) != 3:
        raise ParityError(f"the {side} must be a tuple of three: (model, loss, optimiser)")
    first = next(iter(named(given[0]).values()), None)
    packages = {kind.__module__.partition(".")[0] for kind in type(first).__mro__}
    if isinstance(first, Mapping) and not packages & {"torch", "keras"}:
        packages = {"flax"}  # Linen's variables
    for package in ["chainer"] if side == "original" else PACKAGES:
        if package in packages:
            module = importlib.import_module(f"parity.comparing.frameworks.{package}_program")
            return getattr(module, f"{PACKAGES[package]}Program")(*given)
    known = "Chainer" if side == "original" else "PyTorch, Keras, Flax or Chainer"
    raise ParityError(f"the {side}'s model must be of {known}, not {type(first).__name__}")


def arrays(batch: Any) -> list[Any]:
    return list(batch) if type(batch) in (tuple, list) else [batch]


@np.errstate(all="ignore")  # overflow is what some differences consist of
def compare(
    original: Sequence[Any] | None = None,
    port: Sequence[Any] | None = None,
    batch: Any = None,
    *,
    layers: Mapping[Any, Any] | None = None,
    steps: int = 3,
    skip: Collection[str] = (),
    port_batch: Any = None,
    **settings: Any,
) -> Comparison:
    """List every difference between two programs, each given as `(model, loss, optimiser)`.

    A loss takes the arrays of `batch` and gives one number for each optimiser. Without an
    `original`, it is paper.py's model with the `settings` cond, lambda_ and gamma. `layers` pairs
    the original's layers with the port's, where that cannot be told. `skip` may hold
    initialisation, extremes, evaluation, updates and batch_size. Both programs are left as they
    were.
    """
    # Late, as the rest of the oracle works without Chainer.
    from parity.comparing import examination, ours, twins

    require_count("steps", steps)
    skip = {skip} if isinstance(skip, str) else set(skip)
    require(skip <= SKIPPABLE.keys(), "skip", f"among {', '.join(SKIPPABLE)}", sorted(skip))
    require(isinstance(layers or {}, Mapping), "layers", "a dictionary", layers)
    if original is None:
        original, batch = ours.model(**settings), ours.batch() if batch is None else batch
    elif settings:
        raise ParityError(f"compare takes no {min(settings)} beside an original of your own")
    foreign = any(hasattr(part, "shape") and type(part) is not np.ndarray for part in arrays(batch))
    if batch is None or foreign:
        raise ParityError("the batch must be a NumPy array or a tuple of them, as Chainer gets it")
    random_state = np.random.get_state()
    with program("original", original) as first, program("port", port) as second:
        first.callback(np.random.set_state, random_state)
        if not (first.optimisers and second.optimisers):
            skip.add("updates")
        theirs = None if port_batch is None else arrays(port_batch)
        both = twins.Twins(first, second, arrays(batch), theirs, layers or {})
        complete = both.judge_pairs()
        try:
            examination.examine(both, steps, skip)
        except ParityError as error:
            if not both.found:
                raise
            both.presumed = None
            both.add("the rest", "it could not be compared", Cause("stopped", str(error), ""))
        if both.found and both.guessed:
            guesses = ", ".join(abridged([both.label(layer) for layer in both.guessed]))
            both.add(guesses, "these were paired by a guess", causes.GUESSED)
        weights = both.port_weights(first.start) if complete else None
    unjudged = [*ALWAYS_UNJUDGED, f"differences below {both.tolerance:g} of a tensor's scale"]
    unjudged += [*both.unjudged, *second.unjudged, *(SKIPPABLE[name] for name in sorted(skip))]
    return Comparison(
        subject=f"the {second.framework} port, in {both.dtype}",
        differences=list(both.found.values()),
        compared=both.compared,
        worst=both.worst,
        unjudged=unjudged,
        pairs={
            " + ".join(a.name for a in x): " + ".join(a.name for a in y) for x, y in both.all_pairs
        },
        weights=weights,
        write=second.write,
    )
