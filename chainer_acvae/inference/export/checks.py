"""What is exported must compute what the model's networks do, or nothing is written."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from chainer_acvae.core import AcvaeError
from chainer_acvae.methods import Method
from chainer_acvae.nn import MLP
from chainer_acvae.nn.fingerprint import mismatch, outputs_of


def check_network(
    method: Method, name: str, exported: Callable[..., np.ndarray], what: str
) -> None:
    inputs = method.fixed_inputs(name)
    try:
        with np.errstate(all="ignore"):
            found = exported(*inputs)
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise AcvaeError(f"cannot export the {name}: {what} does not run: {error}") from error
    if difference := mismatch(found, outputs_of(method.nets[name], inputs)):
        raise AcvaeError(f"cannot export the {name}: for a fixed input, {what} gives {difference}")


def check_perceptrons(
    method: Method, parts: Sequence[str], tensors: Mapping[str, np.ndarray]
) -> None:
    """Of bare weights, the instructions promise tanh layers. They promise nothing of others."""

    def as_instructed(name: str, *inputs: np.ndarray) -> np.ndarray:
        h = np.hstack(inputs)
        for n in range(1, method.nets[name].depth + 1):
            h = (np.tanh(h) if n > 1 else h) @ tensors[f"{name}/l{n}/W"].T + tensors[
                f"{name}/l{n}/b"
            ]
        return h

    for name in (name for name in parts if isinstance(method.nets[name], MLP)):
        what = "the tanh perceptron that a file of bare weights describes"
        check_network(method, name, functools.partial(as_instructed, name), what)
