"""Weights under the names that the user's own Chainer code has for them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from chainer_acvae.core import AcvaeError, chainer, flag, listed, warning
from chainer_acvae.core.chainer_files import read_weights
from chainer_acvae.methods import Method

Weights = Mapping[str, np.ndarray]
MOST_LISTED = 24


def links_of(method: Method) -> dict[str, chainer.Link]:
    """Each network as its author wrote it, without the `Shaped` around it."""
    return {name: getattr(network, "link", network) for name, network in method.nets.items()}


def load_into(method: Method, path: Path) -> list[str]:
    """Loads each network whole or not at all, and gives what to tell the user."""
    given, links = read_weights(path), links_of(method)
    wanted = {name: chainer.serializers.npz.serialize(link) for name, link in links.items()}
    prefixes = _prefixes(wanted, given, path)
    used = {prefix + key for name, prefix in prefixes.items() for key in wanted[name]}
    spare = {key: array for key, array in given.items() if key not in used}
    fresh = [name for name in links if name not in prefixes]

    # Scripts seldom save the adversary. Any other gap beside spare weights is a misfit.
    has_gap = bool(set(fresh) - {"adversary"})
    has_more_layers = any(key.startswith(tuple(prefixes.values())) for key in spare)
    if not prefixes or has_more_layers or (has_gap and (spare or not method.config.epochs)):
        lacking = {f"{name}/{key}": array for name in fresh for key, array in wanted[name].items()}
        raise AcvaeError(
            f"{path} does not fit these networks. Only in the file: {_with_shapes(spare)}. "
            f"Only in the networks: {_with_shapes(lacking)}. Give the model's own {flag('cond')}, "
            f"{flag('hidden')}, {flag('layers')} and {flag('latent')}, or its links as "
            f"{flag('network')}"
        )
    if broken := sorted(key for key in used if not np.isfinite(given[key]).all()):
        raise AcvaeError(f"{path} has weights that are not finite, in {listed(broken)}")
    for name, prefix in prefixes.items():
        chainer.serializers.NpzDeserializer(given, prefix).load(links[name])

    notes = [f"Loaded from {path}: {', '.join(prefixes)}."]
    if fresh:
        notes.append(f"Not in that file, and so new: {', '.join(fresh)}.")
    if spare:
        notes.append(warning(f"no network takes these from {path}: {_with_shapes(spare)}."))
    if method.config.dtype == "float32" and any(
        given[key].dtype == np.float64 and given[key].ndim for key in used
    ):
        notes.append(warning(f"{path} is rounded to float32; {flag('dtype', 'float64')} keeps it."))
    return notes


def _prefixes(wanted: Mapping[str, Weights], given: Weights, path: Path) -> dict[str, str]:
    """Where in the file each network is, such as "main/enc/"."""
    everywhere = {key[: n + 1] for key in given for n, mark in enumerate(key) if mark == "/"}
    found: dict[str, str] = {}
    for name, weights in wanted.items():
        fitting = [p for p in ["", *sorted(everywhere)] if _holds(given, p, weights)]
        named = [p for p in fitting if Path(p).name == name]
        choices = named or [p for p in fitting if Path(p).name not in wanted]
        if not choices:
            continue
        first = choices[0]
        # A snapshot repeats a link for each optimiser that has it.
        differ = any(
            not np.array_equal(given[first + key], given[other + key])
            for other in choices[1:]
            for key in weights
        )
        is_taken = any(p == first and wanted[n].keys() & weights for n, p in found.items())
        if differ or is_taken:
            raise AcvaeError(
                f"{path} does not show which link is the {name}: save that one under this name"
            )
        found[name] = first
    return found


def _holds(given: Weights, prefix: str, weights: Weights) -> bool:
    shapes = {key: given[prefix + key].shape for key in weights if prefix + key in given}
    return shapes == {key: array.shape for key, array in weights.items()}


def _with_shapes(weights: Weights) -> str:
    return listed([f"{key} {weights[key].shape}" for key in sorted(weights)], MOST_LISTED) or "none"
