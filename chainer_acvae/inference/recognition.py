"""A stored model knows its networks: by the names of their weights, and by what they give."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from chainer_acvae.core import AcvaeError, chainer
from chainer_acvae.methods import Method, build
from chainer_acvae.nn.fingerprint import fingerprint, mismatch


def fingerprints(method: Method) -> dict[str, list[list[float]]]:
    """On the CPU, since a GPU may be set to multiply with fewer digits."""
    if method.device.xp is not np:
        weights = method.networks.weights()
        method = build(method.config.replace(device="cpu"), method.layouts)
        chainer.serializers.NpzDeserializer(weights).load(method.networks)
    return {
        name: fingerprint(network, method.fixed_inputs(name)).tolist()
        for name, network in method.nets.items()
    }


def check_shapes(method: Method, stored: Mapping[str, np.ndarray], source: object) -> None:
    """Before loading, in which Chainer would pass over some weights and broadcast others."""
    if method.config.network == "mlp":
        return
    ours, theirs = _shapes(method, method.networks.weights()), _shapes(method, stored)
    for name in sorted(ours.keys() | theirs.keys()):
        was, now = theirs.get(name, "absent"), ours.get(name, "absent")
        if was != now:
            raise _other_networks(method, source, f"{name} was {was}, and is {now}")


def _shapes(method: Method, arrays: Mapping[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    of_networks = [name for name in arrays if name.split("/")[0] in method.nets]
    return {name: arrays[name].shape or (1,) for name in of_networks}


def check_outputs(method: Method, details: Mapping[str, Any], source: object) -> None:
    """Files from before these were stored have none, and pass."""
    stored = details.get("fingerprints")
    if not stored:
        return
    for name, found in fingerprints(method).items():
        if difference := mismatch(found, stored[name]):
            problem = f"for a fixed input, the {name} now gives {difference}"
            raise _other_networks(method, source, problem)


def _other_networks(method: Method, source: object, problem: str) -> AcvaeError:
    cure = "give the function" if method.config.network == "own" else "open it with the code"
    return AcvaeError(f"{source} has other networks than these: {problem}; {cure} that trained it")
