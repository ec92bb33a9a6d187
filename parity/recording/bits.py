"""A portable run as plain bytes: what a port needs to reach its hash, and the trace of a step."""

import gzip
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from chainer_acvae import data, methods
from chainer_acvae.core import AcvaeError, Config, halves, storage
from chainer_acvae.core.config import SETTINGS
from chainer_acvae.engines.tape import PortableTape
from chainer_acvae.nn import weights_sha256
from chainer_acvae.training import environment
from chainer_acvae.training.updater import EpochIterator
from parity.checking.trace import write_trace
from parity.errors import ParityError
from parity.reference.operations import Tensors

TABLES = Path(__file__).parents[1] / "portable"
SPECIFIED = ("cond", "lambda", "gamma", "seed")  # the settings that docs/portable.md leaves open


def configure(settings: dict[str, Any]) -> Config:
    for key in settings.keys() - set(SPECIFIED):
        raise ParityError(f"--config takes {', '.join(SPECIFIED)} here, not {key}")
    options = {SETTINGS[key]: value for key, value in settings.items()}
    try:
        return environment.resolve(methods.configure(**options, engine="portable", device="cpu"))
    except AcvaeError as error:
        raise ParityError(str(error)) from error


def write_inputs(folder: Path, config: Config, steps: int) -> str:
    """The files that docs/portable.md lists. Gives the hash of weights.bin."""
    shutil.copytree(TABLES, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for packed in data.SHIPPED.glob("mnist/*.gz"):
        storage.write_atomically(folder / packed.stem, gzip.decompress(packed.read_bytes()))
    method, batches = _start(config)
    with storage.replacing(folder / "inputs.bin") as file:
        file.writelines(map(_bytes, method.networks.weights().values()))
        for _ in range(steps):
            batch = next(batches)
            file.writelines(map(_bytes, (batch.x, batch.s, batch.noise)))
            method.step(batch)
    weights = method.networks.weights()
    storage.write_atomically(folder / "weights.bin", b"".join(map(_bytes, weights.values())))
    return weights_sha256(weights)


def trace_step(folder: Path, config: Config, step: int) -> None:
    """Steps count from 1."""
    method, batches = _start(config)
    for _ in range(step - 1):
        method.step(next(batches))
    batch, kernels = next(batches), method.engine.kernels
    watched = _WatchedKernels(kernels, method)
    tensors = watched.tensors
    tensors |= {"x": batch.x, "s": batch.s, "noise": batch.noise[0, 0]}
    parameters = {_dotted(path): each for path, each in method.networks.namedparams()}
    tensors |= {name: each.array.copy() for name, each in parameters.items()}
    method.engine = PortableTape(watched)
    method.step(batch)

    for name, each in parameters.items():
        tensors |= {f"{name}.{key}": moment for key, moment in each.update_rule.state.items()}
        tensors[f"{name}.new"] = each.array
    # The tape hands these three to no layer, so they are computed again.
    tensors["sigma"] = kernels.exp(0.5 * halves(tensors["encoder.l2.y"])[1])
    tensors["P"] = kernels.exp(kernels.log_softmax(tensors["adversary.l2.y"]))
    tensors["gz"] = tensors["decoder.l1.gx"][:, : config.latent] + tensors.get("censor.l1.gx", 0)
    tensors["z"] = tensors["adversary.l1.x"]
    write_trace(folder, step, {key: config.to_json()[key] for key in SPECIFIED}, tensors)


class _WatchedKernels:
    """Keeps what passes through the layers, and what the fused kernels never store."""

    def __init__(self, kernels: Any, method: methods.Method) -> None:
        self._kernels = kernels
        self._names = {link: _dotted(path) for path, link in method.networks.namedlinks()}
        self.tensors: Tensors = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernels, name)

    def linear(self, x: np.ndarray, layer: Any, tanh: bool) -> np.ndarray:
        name, y = self._names[layer], self._kernels.linear(x, layer, tanh)
        self.tensors |= {f"{name}.x": x, f"{name}.y": self._kernels.linear(x, layer, False)}
        if tanh:
            self.tensors[name.replace("l1", "tanh")] = y
        return y

    def linear_backward(self, gy: np.ndarray, layer: Any, tanh: Any) -> np.ndarray:
        name = self._names[layer]
        if "encoder.l1.gy" not in self.tensors:  # the adversary's own turn is yet to come
            name = name.replace("adversary", "censor")
        gx = self._kernels.linear_backward(gy, layer, None)
        self.tensors |= {f"{name}.gy": gy, f"{name}.gx": gx}
        return self._kernels.linear_backward(gy, layer, tanh)

    def learn(self, x: np.ndarray, layer: Any, gy: np.ndarray, step: tuple[Any, ...]) -> None:
        name, kernels = self._names[layer], self._kernels
        self.tensors |= {f"{name}.W.g": kernels.dot(gy.T, x), f"{name}.b.g": kernels.sum(gy, 0)}
        self.tensors |= {f"{name}.gy": gy, "size": np.array(step[:1])}
        kernels.learn(x, layer, gy, step)


def _start(config: Config) -> tuple[methods.Method, EpochIterator]:
    dataset = data.load(config)
    method = methods.build(config, dataset.schema.layouts)
    return method, EpochIterator(method, dataset.train)


def _dotted(path: str) -> str:
    return path[1:].replace("/", ".")


def _bytes(array: np.ndarray) -> bytes:
    return array.astype("<f4").tobytes()
