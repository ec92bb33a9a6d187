"""A portable run as plain bytes: what a port needs to reach its hash, and the trace of a step."""

import contextlib
import gzip
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from chainer_acvae import data, methods
from chainer_acvae.core import AcvaeError, Config, chainer, halves, storage
from chainer_acvae.core.config import SETTINGS
from chainer_acvae.engines.adam import AdamStep
from chainer_acvae.engines.tape import PortableTape
from chainer_acvae.nn import Batch, Kernels, weights_sha256
from chainer_acvae.training import environment
from chainer_acvae.training.updater import EpochIterator
from parity.checking import trace
from parity.errors import ParityError
from parity.reference.operations import Tensors

TABLES = Path(__file__).parents[1] / "portable"
WANGS = ("cond", "lambda", "gamma", "seed")  # the settings that docs/portable.md leaves open
SPECIFIED = (
    *WANGS,
    *("method", "beta", "alpha", "k", "layers", "hidden", "latent", "batch_size", "learning_rate"),
    *("data", "nuisance", "target"),
)
README_RUN = {"lambda": 20}
LAYER_RULES = {
    "x": "for l1, the network's inputs side by side; else the tanh of the layer before",
    "y": f"dot(x[i], W[o]) + b[o]; {trace.DOT}",
    "gy": "for a last layer, as the method's step has it; else the next one's gx * (1 - x * x)",
    "gx": "dot over o of gy[i][o] and W[o][k], with W as it was before Adam moved it",
}


def configure(settings: dict[str, Any]) -> Config:
    """The README's run with these settings changed. Another method brings its own defaults."""
    for key in settings.keys() - set(SPECIFIED):
        raise ParityError(f"--config takes {', '.join(SPECIFIED)} here, not {key}")
    if settings.get("method", "censored") == "censored":
        settings = README_RUN | settings
    options = {SETTINGS[key]: value for key, value in settings.items()}
    with _as_parity_errors():
        config = methods.configure(**options, engine="portable", device="cpu")
        return environment.resolve(methods.on_usable_engine(config))


def write_inputs(folder: Path, config: Config, steps: int) -> str:
    """The files that docs/portable.md lists. Gives the hash of weights.bin."""
    method, batches = _start(config)
    shutil.copytree(TABLES, folder, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for packed in data.SHIPPED.glob("*/*.gz"):
        storage.write_atomically(folder / packed.stem, gzip.decompress(packed.read_bytes()))
    with storage.replacing(folder / "inputs.bin") as file:
        file.writelines(map(_bytes, method.networks.weights().values()))
        for _ in range(steps):
            batch = next(batches)
            file.writelines(map(_bytes, _inputs(batch).values()))
            method.step(batch)
    weights = method.networks.weights()
    storage.write_atomically(folder / "weights.bin", b"".join(map(_bytes, weights.values())))
    return weights_sha256(weights)


def trace_step(folder: Path, config: Config, step: int) -> None:
    """Steps count from 1."""
    method, batches = _start(config)
    for _ in range(step - 1):
        method.step(next(batches))
    assert isinstance(method.engine, PortableTape)
    batch, kernels = next(batches), method.engine.kernels
    watched = _WatchedKernels(kernels, method)
    parameters = {_dotted(path): each for path, each in method.networks.namedparams()}
    before = {name: each.array.copy() for name, each in parameters.items()}
    method.engine = PortableTape(watched)
    method.step(batch)

    tensors = before | _inputs(batch) | watched.passes | watched.gradients
    for name, each in parameters.items():
        tensors |= {f"{name}.{key}": moment for key, moment in each.update_rule.state.items()}
        tensors[f"{name}.new"] = each.array
    if {name.rstrip("_") for name in config.differences(Config())} <= set(WANGS):
        tensors |= _wangs_names(tensors, kernels, config.latent)
        rules = trace.rules(step)
    else:
        rules = _general_rules(list(parameters), list(watched.passes))
    settings = {key: config.to_json()[key] for key in SPECIFIED}
    listed = []
    for name, rule in rules:
        if name in tensors:
            (folder / f"{name}.bin").write_bytes(_bytes(tensors[name]))
            listed.append({"name": name, "shape": tensors[name].shape, "rule": rule})
    # The index comes last, so that a trace that was cut short is not taken for a whole one.
    index = {"version": trace.VERSION, "step": step, "settings": settings, "tensors": listed}
    storage.write_json(folder / trace.INDEX, index)


def _inputs(batch: Batch) -> Tensors:
    inputs = {"x": batch.x, "s": batch.s}
    if batch.y is not None:
        inputs["y"] = batch.y
    if batch.noise.size:
        inputs["noise"] = batch.noise.reshape(-1, batch.noise.shape[-1])
    return inputs


def _wangs_names(tensors: Tensors, kernels: Kernels, latent: int) -> Tensors:
    """The tape hands the first three to no layer, so they are computed again."""
    return {
        "sigma": kernels.exp(0.5 * halves(tensors["encoder.l2.y"])[1]),
        "P": kernels.exp(kernels.log_softmax(tensors["adversary.l2.y"])),
        "gz": tensors["decoder.l1.gx"][:, :latent] + tensors.get("censor.l1.gx", 0),
        "z": tensors["adversary.l1.x"],
        **{f"{net}.tanh": tensors[f"{net}.l2.x"] for net in trace.NETWORKS},
    }


def _general_rules(parameters: list[str], passes: list[str]) -> Iterator[tuple[str, str]]:
    """In the order in which the step computed them."""
    for name in parameters:
        yield name, "the initial weights or, after step 1, those that the step before left"
    for name in "s", "y", "x", "noise":
        yield name, "the batch's rows in the epoch's order, and the next draws of its noise"
    yield "size", "the size of Adam's step"
    for name in passes:
        yield name, LAYER_RULES[name.rpartition(".")[2]]
    for name in parameters:
        yield f"{name}.g", "the layer's gradient, from its x and gy"
        for part in "m", "v", "new":
            yield f"{name}.{part}", "Adam's step"


class _WatchedKernels:
    """Keeps what passes through the layers, and what the fused kernels never store."""

    def __init__(self, kernels: Kernels, method: methods.Method) -> None:
        self._kernels = kernels
        self._names = {link: _dotted(path) for path, link in method.networks.namedlinks()}
        self._adversary_is_censor = method.config.method == "censored"
        self.passes: Tensors = {}
        self.gradients: Tensors = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernels, name)

    def linear(self, x: np.ndarray, layer: chainer.Link, tanh: bool) -> np.ndarray:
        name = self._names[layer]
        self.passes |= {f"{name}.x": x, f"{name}.y": self._kernels.linear(x, layer, False)}
        return self._kernels.linear(x, layer, tanh)

    def linear_backward(
        self, gy: np.ndarray, layer: chainer.Link, tanh: np.ndarray | None
    ) -> np.ndarray:
        name = self._names[layer]
        if self._adversary_is_censor and "encoder.l1.gy" not in self.passes:
            name = name.replace("adversary", "censor")  # its own turn is yet to come
        gx = self._kernels.linear_backward(gy, layer, None)
        self.passes |= {f"{name}.gy": gy, f"{name}.gx": gx}
        return self._kernels.linear_backward(gy, layer, tanh)

    def learn(self, x: np.ndarray, layer: chainer.Link, gy: np.ndarray, step: AdamStep) -> None:
        name, kernels = self._names[layer], self._kernels
        self.passes[f"{name}.gy"] = gy
        self.gradients |= {f"{name}.W.g": kernels.dot(gy.T, x), f"{name}.b.g": kernels.sum(gy, 0)}
        self.gradients["size"] = np.array(step[:1])
        kernels.learn(x, layer, gy, step)


def _start(config: Config) -> tuple[methods.Method, EpochIterator]:
    with _as_parity_errors():
        dataset = data.load(config)
        method = methods.build(config, dataset.schema.layouts)
    return method, EpochIterator(method, dataset.train)


@contextlib.contextmanager
def _as_parity_errors() -> Iterator[None]:
    try:
        yield
    except AcvaeError as error:
        raise ParityError(str(error)) from error


def _dotted(path: str) -> str:
    return path[1:].replace("/", ".")


def _bytes(array: np.ndarray) -> bytes:
    return array.astype("<f4").tobytes()
