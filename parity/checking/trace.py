"""The exact trace of one portable step: its files, and the first place where a port's differs."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from parity.errors import ParityError
from parity.reference.operations import Array

INDEX, VERSION = "trace.json", 1
NETWORKS = ("encoder", "decoder", "adversary")
PARAMETERS = [f"{net}.{part}" for net in NETWORKS for part in ("l1.W", "l1.b", "l2.W", "l2.b")]
FIRST_GRADIENTS = {
    "decoder": "go = (1 / (1 + exp(0 - o)) - x) * c",
    "censor": "ga = P * d - s * d, where d = c * -lambda",
    "encoder": "[gmu | gl]: gmu = gz + (h * mu + h * mu), and "
    "gl = 0.5 * (sigma * (gz * noise)) + (exp(l) * h - h), where h = 0.5 * (c * gamma)",
    "adversary": "P * c - s * c, on the forward pass from before the encoder moved",
}
DOT = "a dot takes t = fma(a[k], b[k], t) by rising k, and ends with t + 0"


def rules(step: int) -> Iterator[tuple[str, str]]:
    """Each tensor and the rule that makes it. A tensor comes after all that it is made from."""
    for name in PARAMETERS:
        if step > 1:
            yield name, "an earlier step left these weights; trace an earlier one"
        elif name.endswith("W"):
            yield name, "normal() / sqrt(in) in binary64, from the network's own stream, l1 first"
        else:
            yield name, "biases start at +0"
    yield "s", 'one-hot digits, in the order of the permutation from the epoch\'s stream "order"'
    yield "x", "each pixel's byte / 255, in binary32; rows in the same order as s"
    yield "noise", 'the next draws of normal() from the epoch\'s stream "noise", row by row'
    yield "size", "alpha * sqrt(1 - power(0.999, t)) / (1 - power(0.9, t)), in binary64"
    yield from _forward("encoder", "[x | s] if cond is full, else x")
    yield "sigma", "exp(0.5 * l), with the specified exp and not a library's"
    yield "z", "mu + sigma * noise, rounded twice and not fused"
    yield from _forward("decoder", "z if cond is basic, else [z | s]")
    yield from _forward("adversary", "z")
    yield "P", "exp(log_softmax(a)), where log_softmax(a) = d - log(sum(exp(d))), d = a - max(a)"
    yield from _backward("decoder")
    yield from _backward("censor")
    yield "gz", "the first 20 columns of decoder.l1.gx, + censor.l1.gx"
    yield from _backward("encoder")
    yield from _backward("adversary")
    for name in PARAMETERS:
        weights = f"dot over i of x[i][k] and gy[i][o]; {DOT}"
        yield f"{name}.g", weights if name.endswith("W") else "the sum of gy[i][o] by rising i"
        yield f"{name}.m", "fma(1 - 0.9, g - m, m), then 0 if |m| < 2^-100; g is 0 if |g| < 2^-55"
        yield f"{name}.v", "fma(1 - 0.999, g * g - v, v), then 0 if v < 2^-100"
        yield f"{name}.new", "w - size * m / (sqrt(v) + 1e-8), from left to right"


def _forward(net: str, given: str) -> Iterator[tuple[str, str]]:
    yield f"{net}.l1.y", f"dot(input[i], W[o]) + b[o], where the input is {given}; {DOT}"
    yield f"{net}.tanh", f"tanh({net}.l1.y), with the specified tanh and not a library's"
    yield f"{net}.l2.y", f"dot({net}.tanh[i], W[o]) + b[o]; {DOT}"


def _backward(net: str) -> Iterator[tuple[str, str]]:
    back = f"dot over o of gy[i][o] and W[o][k], with W as it was before Adam moved it; {DOT}"
    yield f"{net}.l2.gy", FIRST_GRADIENTS[net]
    yield f"{net}.l2.gx", back
    yield f"{net}.l1.gy", f"{net}.l2.gx * (1 - tanh * tanh), not fused"
    yield f"{net}.l1.gx", back


@dataclass(frozen=True)
class Comparison:
    verdict: str  # pass, fail or partial
    lines: list[str]


def compare_traces(ours: Path, theirs: Path) -> Comparison:
    step, tensors = _read_index(ours)
    if not theirs.is_dir():
        raise ParityError(f"there is no folder {theirs}")
    if ours.samefile(theirs):
        raise ParityError(f"{theirs} is the trace itself: name the folder that the port wrote")
    given = {path.stem for path in theirs.glob("*.bin")}
    if given.isdisjoint(tensors):
        raise ParityError(f"{theirs} has no file that is named as in {ours}, such as z.bin")
    same, absent = 0, []
    for name, (shape, rule) in tensors.items():
        if name not in given:
            absent.append(name)
            continue
        expected, found = (_read(folder / f"{name}.bin", shape) for folder in (ours, theirs))
        if not np.array_equal(expected, found):
            lines = [*_first_difference(name, step, expected, found), f"  The rule: {rule}."]
            lines.append(f"Tensors before it that are identical: {same}.")
            if absent:
                lines.append(f"The cause may lie in one that was not given: {_few(absent[::-1])}.")
            return Comparison("fail", lines)
        same += 1
    lines = [f"Step {step}: {same} of {len(tensors)} tensors are identical."]
    if absent:
        lines.append(f"The others were not given: {_few(absent)}.")
    return Comparison("partial" if absent else "pass", lines)


def _read_index(folder: Path) -> tuple[int, dict[str, tuple[tuple[int, ...], str]]]:
    if not (path := folder / INDEX).is_file():
        raise ParityError(f"{folder} has no {INDEX}: write a trace there first, with --trace STEP")
    try:
        index = json.loads(path.read_bytes())
        if index["version"] != VERSION:
            raise ParityError(f"{path} has trace format {index['version']}, not {VERSION}")
        return index["step"], {
            each["name"]: (tuple(map(int, each["shape"])), each["rule"])
            for each in index["tensors"]
        }
    except (ValueError, KeyError, TypeError) as error:
        raise ParityError(f"{path} is damaged: {error}") from error


def _read(path: Path, shape: tuple[int, ...]) -> Array:
    """As bits, so that the sign of a zero counts."""
    if (size := path.stat().st_size) != 4 * math.prod(shape):
        raise ParityError(
            f"{path} has {size:,} bytes, and binary32 of shape {list(shape)} has "
            f"{4 * math.prod(shape):,}; is it float64, or of another cond?"
        )
    return np.fromfile(path, "<u4").reshape(shape)


def _first_difference(name: str, step: int, expected: Array, found: Array) -> list[str]:
    differing = np.argwhere(expected != found)
    at = tuple(differing[0])
    lines = [f"Step {step} differs first at {name}{''.join(f'[{i}]' for i in at)}:"]
    for whose, bits in ("expected", expected[at]), ("found", found[at]):
        lines.append(f"  {whose:9}{bits:08x}  {float(bits.view('f4')):.9g}")
    return [*lines, f"  Elements that differ: {len(differing):,} of {expected.size:,}."]


def _few(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
