"""Tries at the start whether users' own links and methods survive being saved and loaded.

A twin of the run takes a few steps and is saved. New objects load it, and both go on.
"""

import tempfile
from pathlib import Path

import numpy as np

from chainer_acvae import methods
from chainer_acvae.core import AcvaeError, Config, chainer, listed, storage
from chainer_acvae.core.errors import blaming
from chainer_acvae.data import Dataset
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.training import attributes
from chainer_acvae.training.metrics import Evaluator
from chainer_acvae.training.updater import Updater

STEPS = 3  # before saving, and again after it; after two, what alternates is back at its start
CURE = (
    "keep a number or an array with a link's add_persistent, count steps by an optimiser's t, "
    "and draw from np.random or Chainer's functions, which follow the run's seed"
)


class _Twin:
    """On the CPU, since some of a GPU's sums have no fixed order."""

    def __init__(self, config: Config, dataset: Dataset) -> None:
        self.method = methods.build(config.replace(device="cpu"), dataset.schema.layouts)
        # A run is saved only at an epoch's end, so the steps must make whole epochs.
        batches = STEPS if len(dataset.train) >= STEPS * config.batch_size else 1
        self.updater = Updater(self.method, dataset.train[: batches * config.batch_size])
        model = Fitted(self.method, dataset.schema)
        self._evaluate = Evaluator(model, dataset.train[: config.batch_size])

    def take_steps(self) -> None:
        for _ in range(STEPS):
            self.updater.update()

    def measures(self) -> str:
        with self.method.seeded("own evaluation"):
            return repr(self._evaluate())

    def snapshot(self) -> dict[str, np.ndarray]:
        return chainer.serializers.npz.serialize(self.updater)


class _UsedParameters(chainer.FunctionHook):
    """Collects those that a gradient reaches."""

    def __init__(self) -> None:
        self.ids: set[int] = set()

    def backward_preprocess(self, function: chainer.FunctionNode, *arrays: object) -> None:
        variables = (node.get_variable_or_none() for node in function.inputs)
        self.ids |= {id(each) for each in variables if isinstance(each, chainer.Parameter)}


def check(config: Config, dataset: Dataset) -> None:
    first = _Twin(config, dataset)
    at_start = attributes.values(first.method)
    shapes, types = _shapes(first.method), _persistent_types(first.method)
    with _UsedParameters() as used:
        first.take_steps()
    _check_parameters(first.method, used.ids)
    if reshaped := sorted(dict(shapes.items() ^ _shapes(first.method).items())):
        raise AcvaeError(f"{reshaped[0]} could not be loaded: give it its shape in __init__")
    for name, kind in _persistent_types(first.method).items():
        if issubclass(kind, np.generic) and types.get(name) in (int, float):
            cure = f"begin it as np.{kind.__name__}(0)"
            raise AcvaeError(
                f"{name} would be loaded as a Python number, and round otherwise: {cure}"
            )
    measured = _steady_measures(first)
    when_saved = attributes.values(first.method)
    weights = _through_a_file(first.method.networks.weights())
    snapshot = _through_a_file(first.snapshot())
    first.take_steps()
    unbroken = attributes.values(first.method)

    second = _Twin(config, dataset)
    with blaming("your networks cannot be loaded"):
        chainer.serializers.NpzDeserializer(weights).load(second.method.networks)
        model_is_kept = second.measures() == measured
        chainer.serializers.NpzDeserializer(snapshot).load(second.updater)
    when_loaded = attributes.values(second.method)
    second.take_steps()
    resumed = attributes.values(second.method)

    # What each step overwrites, such as its last outputs, differs on loading but not afterwards.
    lost = [n for n in _changed(unbroken, resumed) if when_saved.get(n) != when_loaded.get(n)]
    # A counter may not act until much later, so it is lost even where the bits agree so far.
    moved = {*_changed(at_start, when_saved), *_changed(when_saved, unbroken)}
    moving = [name for name in lost if name in moved]
    run_is_kept = _bits(first.snapshot()) == _bits(second.snapshot())
    if moving or not (run_is_kept and model_is_kept):
        set_once = [name for name in _changed(when_saved, when_loaded) if name in moved]
        if names := moving or lost or set_once:
            raise AcvaeError(f"saving and loading would lose {listed(names, 3)}: {CURE}")
    if not run_is_kept:
        raise AcvaeError(f"a resumed run would lose something that your code holds: {CURE}")
    if not model_is_kept:
        raise AcvaeError(
            "a loaded model would give other results, since it depends on more than its networks "
            "hold, such as on an optimiser's count of steps: keep that with a link's add_persistent"
        )


def _check_parameters(method: methods.Method, used_ids: set[int]) -> None:
    owners = method.networks, *(optimizer.target for optimizer in method.optimizers.values())
    stray = used_ids - {id(parameter) for owner in owners for parameter in owner.params()}
    if stray:
        names = (name for name, value in attributes.reachable(method) if id(value) in stray)
        raise AcvaeError(
            f"{next(names, 'a parameter')} would be neither trained nor saved: make it within a "
            "network's init_scope, and a list of links as a chainer.ChainList; to keep a link as "
            "it is, call its disable_update()"
        )


def _shapes(method: methods.Method) -> dict[str, tuple[int, ...]]:
    """Of all that a model's file would hold."""
    with blaming("your networks cannot be saved"):
        arrays = method.networks.weights()
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise AcvaeError(f"{name} cannot be saved: it must be a number or an array of numbers")
    return {name: array.shape for name, array in arrays.items()}


def _persistent_types(method: methods.Method) -> dict[str, type]:
    return {
        f"{path[1:]}/{name}": type(getattr(link, name))
        for path, link in method.networks.namedlinks()
        for name in link._persistent
    }


def _steady_measures(twin: _Twin) -> str:
    """A run is measured as it is saved and as it is loaded, so that must change nothing."""
    measured, before = twin.measures(), attributes.values(twin.method)
    twin.measures()
    if changed := _changed(before, attributes.values(twin.method)):
        raise AcvaeError(
            f"{changed[0]} changes while the model is only measured: change it only if "
            "chainer.config.train, and keep it with a link's add_persistent"
        )
    return measured


def _through_a_file(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        storage.write_archive(file := Path(folder, "trial.h5"), "trial", arrays, {})
        return storage.read_archive(file, "trial")[0]


def _changed(first: dict[str, object], second: dict[str, object]) -> list[str]:
    return [name for name in first if name in second and first[name] != second[name]]


def _bits(arrays: dict[str, np.ndarray]) -> dict[str, object]:
    """A file keeps a scalar's value, and not its type."""
    return {name: a.tobytes() if a.ndim else repr(a.item()) for name, a in arrays.items()}
