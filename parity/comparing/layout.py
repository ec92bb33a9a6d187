"""The original's arrays as the port keeps them: its weights, and the values between its layers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parity.comparing.pairing import Pair
from parity.comparing.program import Layer, Program
from parity.reference.operations import Array, Tensors

CONVOLUTIONS = "convolution", "deconvolution"
NEUTRAL = {"gamma": 1.0, "avg_var": 1.0}  # for a weight that only the port has; the rest are 0


def roles_of(layer: Layer, arrays: Tensors) -> Tensors:
    """A recurrent link's also as Wx, Wh, bx and bh, whose gates are in PyTorch's order."""
    roles = {weight.role: arrays[weight.name] for weight in layer.weights}
    if "W_upward" in roles:  # L.LSTM interleaves the gates, with the candidate first
        order = np.arange(len(roles["b_upward"])).reshape(-1, 4).T[[1, 2, 0, 3]].ravel()
        stored = {"Wx": "W_upward", "Wh": "W_lateral", "bx": "b_upward"}
        roles |= {role: roles[name][order] for role, name in stored.items()}
        roles["bh"] = 0 * roles["bx"]
    elif "W0" in roles:  # an n-step link has the gates' weights for x, and then those for h
        for letter in "Wb":
            parts = [roles[f"{letter}{number}"] for number in range(len(layer.weights) // 2)]
            roles[f"{letter}x"] = np.concatenate(parts[: len(parts) // 2])
            roles[f"{letter}h"] = np.concatenate(parts[len(parts) // 2 :])
    if "bx" in roles:
        roles |= {"b": roles["bx"] + roles["bh"], "both": np.stack([roles["bx"], roles["bh"]])}
    if layer.kind == "GRU":  # the reset gate multiplies the candidate's second bias
        roles["b_outer"] = roles["bx"] + np.concatenate([roles["b3"], roles["b4"], 0 * roles["b5"]])
    return roles


@dataclass(frozen=True)
class Layout:
    port: Program
    image_ranks: Collection[int]  # of the arrays whose channels the port has last
    # The channels of each flattened image that the port has in its own order, by its width.
    folds: Mapping[int, int] = field(default_factory=dict)

    def folded(self, array: Array) -> Array:
        for axis, width in enumerate(array.shape):
            if width in self.folds:
                order = np.arange(width).reshape(self.folds[width], -1).T.ravel()
                array = array.take(order, axis)
        return array

    def value(self, array: Array, kind: str = "") -> Array:
        if array.ndim == 2:
            return np.stack([self.folded(row) for row in array]) if self.folds else array
        moved = array.ndim in self.image_ranks and kind not in ("linear", "embedding")
        return np.moveaxis(array, 1, -1) if moved else array

    def batch(self, batch: Collection[Any]) -> list[Any]:
        images = (isinstance(a, np.ndarray) and a.dtype.kind == "f" and a.ndim > 2 for a in batch)
        return [self.value(a) if image else a for a, image in zip(batch, images, strict=True)]

    def pair(self, pair: Pair, arrays: Tensors, neutral: bool) -> Tensors:
        """The shapes are right only if the layers fit."""
        parts, start = [roles_of(layer, arrays) for layer in pair.original], self.port.start
        whole = parts[0]
        if parts[1:]:
            whole = {role: np.concatenate([part[role] for part in parts]) for role in whole}
        converted, row = {}, 0
        for layer in pair.port:
            flat = layer.kind not in CONVOLUTIONS
            roles = {role: self.folded(a) if flat else a for role, a in whole.items()}
            if pair.port[1:]:  # its share of the outputs
                first = layer.weights[0]
                rows = start[first.name].size // roles[first.role][0].size
                last = None if layer is pair.port[-1] else row + rows
                roles, row = {role: a[row:last] for role, a in roles.items()}, row + rows
            for name, role, arrange in layer.weights:
                absent = np.full_like(start[name], NEUTRAL.get(role, 0) if neutral else 0)
                converted[name] = arrange(roles[role]) if role in roles else absent
                if layer.kind == "parameter" and converted[name].size == start[name].size:
                    converted[name] = reshaped(converted[name], start[name].shape)
        return converted

    def fits(self, pair: Pair, arrays: Tensors) -> bool:
        try:
            converted = self.pair(pair, arrays, neutral=True)
        except (KeyError, ValueError):  # they cannot be joined, or have other gates or axes
            return False
        alike = len({layer.kind for layer in (*pair.original, *pair.port)}) == 1
        return alike and all(a.shape == self.port.start[n].shape for n, a in converted.items())

    def weights(self, pairs: Collection[Pair], arrays: Tensors, neutral: bool = False) -> Tensors:
        """Gradients and updates are laid out as the weights are."""
        return {name: a for pair in pairs for name, a in self.pair(pair, arrays, neutral).items()}


def reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    return array.T if array.shape == shape[::-1] != shape else array.reshape(shape)
