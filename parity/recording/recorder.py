"""Runs cases on stock Chainer."""

import dataclasses
import platform
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import chainer_acvae
from chainer_acvae import data as datasets
from chainer_acvae import methods
from chainer_acvae.core.arrays import halves, to_host
from chainer_acvae.core.compat import F, chainer
from chainer_acvae.core.config import SETTINGS, Config
from chainer_acvae.core.devices import chainer_device
from chainer_acvae.core.errors import AcvaeError
from chainer_acvae.engines.stock import StockEngine
from chainer_acvae.inference import model
from chainer_acvae.nn import losses
from chainer_acvae.nn.kinds import BERNOULLI, GAUSSIAN
from chainer_acvae.nn.layout import Layout, Layouts
from chainer_acvae.nn.networks import MLP
from chainer_acvae.nn.operations import Variable
from chainer_acvae.training.updater import EpochIterator
from parity.cases.files import Case, suggestion
from parity.cases.suite import SMALL
from parity.errors import ParityError
from parity.recording.confirmation import confirmed
from parity.reference.architecture import Settings, layout
from parity.reference.networks import select
from parity.reference.operations import Tensors


def copied(value: Any) -> np.ndarray:
    return np.array(to_host(getattr(value, "array", value)))


class LayerHook(chainer.LinkHook):
    """Collects what goes into and comes out of each linear layer."""

    def __init__(self) -> None:
        self.calls: list[tuple[Variable, Variable]] = []

    def forward_postprocess(self, args: Any) -> None:
        if isinstance(args.link, chainer.links.Linear):
            self.calls.append((args.args[0], args.out))


def optimiser_state(optimizer: Any) -> Tensors:
    state: Tensors = {}
    for path, param in optimizer.target.namedparams():
        state |= {f"{key}{path}": copied(value) for key, value in param.update_rule.state.items()}
        state[f"weight{path}"] = copied(param)
    return state


def restore_optimiser(optimizer: Any, case: Case) -> None:
    """Load the weights and Adam's state through Chainer's own serialiser."""
    weights, t = select(case.inputs, "weight/"), case.settings["adam_t"]
    chainer.serializers.NpzDeserializer(weights).load(optimizer.target)
    if t:
        state = dict.fromkeys(["t", "epoch", *(f"{name}/t" for name in weights)], np.array(t))
        for key in "mv":  # copies, because Chainer adopts these arrays and updates them in place
            state |= {f"{name}/{key}": case.inputs[f"{key}/{name}"].copy() for name in weights}
        chainer.serializers.NpzDeserializer(state).load(optimizer)


class RecordingEngine(StockEngine):
    def __init__(self, method: methods.Method) -> None:
        self.method = method
        self.turns: Tensors = {}
        self.pending: dict[str, Variable] = {}  # whose turn it is shows only when it minimises
        self.networks: dict[int, str] = {}  # which one gave each output

    def apply(self, operation: Any, *inputs: Any, **constants: Any) -> Variable:
        with LayerHook() as hook:
            value = super().apply(operation, *inputs, **constants)
        source = self.networks.get(id(inputs[0]), "")
        level = "2" * (source == "encoder2")
        if operation is MLP.__call__:
            self._note_network(inputs[0], hook.calls, value)
        elif operation is losses.sample:
            mean, ln_var = halves(inputs[0].array)
            self.pending |= {f"mean{level}": mean, f"ln_var{level}": ln_var, f"z{level}": value}
        elif operation is not losses.scale_gradient:
            names = {losses.nll: f"{source}/nll", losses.prior_kl: f"kl{level}"}
            self.pending[names.get(operation, operation.__name__)] = value
        return value

    def _note_network(self, network: MLP, layers: list[Any], output: Variable) -> None:
        name = next(name for name, net in self.method.nets.items() if net is network)
        self.networks[id(output)] = name
        for number, (before, after) in enumerate(layers):
            self.pending[f"{name}/h{number}" if number else f"{name}/input"] = before
            self.pending[f"{name}/l{number + 1}"] = after
        if name == "encoder" and not self.method.noise_draws:
            self.pending["z"] = output

    def minimize(self, optimizer: Any, loss: Variable) -> None:
        super().minimize(optimizer, loss)
        turn = next(name for name, known in self.method.optimizers.items() if known is optimizer)
        tensors = self.pending | {"loss": loss} | optimiser_state(optimizer)
        tensors |= {f"grad{path}": param.grad for path, param in optimizer.target.namedparams()}
        self.turns |= {f"{turn}/{name}": copied(value) for name, value in tensors.items()}
        self.pending = {}


def package_layout(columns: Settings | None) -> Layout:
    columns = columns or layout()
    return Layout.of(**columns)


def build(settings: Settings, device: str) -> methods.Method:
    layouts = Layouts(*(package_layout(settings[name]) for name in "xsy"))
    return methods.build(Config.from_json({**settings, "device": device}), layouts)


def train(case: Case, device: str, recording: type[RecordingEngine] = RecordingEngine) -> Tensors:
    method = build(case.settings, device)
    trace: Tensors = {}
    for optimizer in method.optimizers.values():
        restore_optimiser(optimizer, case)
    for step in range(1, case.settings["steps"] + 1):
        given = select(case.inputs, f"step{step}/")
        draws = [given[name] for name in ("noise", "noise2") if name in given]
        given["noise"] = np.stack(draws) if draws else np.empty((0, 1, 0, 0))
        batch = (method.device.send(given.get(name)) for name in ("x", "s", "y", "noise"))
        method.engine = engine = recording(method)
        method.step(methods.Batch(*batch))
        trace |= {f"step{step}/{name}": value for name, value in engine.turns.items()}
    return trace


def follow_gradients(case: Case, device: str) -> Tensors:
    link = chainer.Link()
    trace: Tensors = {}
    with link.init_scope():
        for name, weight in select(case.inputs, "weight/").items():
            setattr(link, name, chainer.Parameter(np.empty_like(weight)))
    link.to_device(chainer_device(device))
    optimizer = chainer.optimizers.Adam(case.settings["learning_rate"]).setup(link)
    restore_optimiser(optimizer, case)
    for step in range(1, case.settings["steps"] + 1):
        for path, param in link.namedparams():
            param.grad = link.device.send(case.inputs[f"step{step}/grad{path}"])
        optimizer.update()
        trace |= {f"step{step}/{name}": a for name, a in optimiser_state(optimizer).items()}
    return trace


def evaluate(settings: Settings, given: dict[str, Variable]) -> Variable:
    kind = settings["kind"]
    if kind == "activation":
        return F.tanh(given["a"])
    if kind == "nll":
        columns = package_layout(settings["layout"])
        return losses.nll(given["output"], observed=given["target"], layout=columns)
    if kind == "mmd":
        return losses.mmd(given["z"], groups=given["s"])
    q = F.concat([given["mean"], given["ln_var"]])
    if kind == "sample":
        return losses.sample(q, noise=given["noise"])
    if kind == "gaussian_kl":
        return losses.conditional_kl(q, F.concat([given["prior_mean"], given["prior_ln_var"]]))
    if kind == "kl_matrix":
        rows = F.split_axis(q.array, len(q), axis=0)
        return F.stack([F.stack([losses.conditional_kl(i, j) for j in rows]) for i in rows])
    return {"kl": losses.prior_kl, "pairwise_kl": losses.pairwise_kl}[kind](q)


def operate(case: Case, device: str) -> Tensors:
    trace = {}
    for trial in case.settings["trials"]:
        given = {
            name: chainer_device(device).send(value)
            for name, value in select(case.inputs, f"{trial}/").items()
        }
        constants = ("target", "s", "noise", "upstream")
        variables = {n: chainer.Variable(a) for n, a in given.items() if n not in constants}
        value = evaluate(case.settings, given | variables)
        trace[f"{trial}/value"] = copied(value)
        if value.requires_grad:
            F.sum(value * given.get("upstream", 1)).backward()
            trace |= {f"{trial}/grad/{name}": copied(v.grad) for name, v in variables.items()}
    return trace


def answer(case: Case, device: str = "cpu") -> Tensors:
    """Chainer's answer to a case, on "cpu" or on the GPU of that number."""
    kind = case.settings["kind"]
    # Chainer's softplus overflows harmlessly on its way to a gradient of exactly 1.
    with chainer.using_device(chainer_device(device)), np.errstate(over="ignore"):
        if kind == "initialisation":
            return build(case.settings, device).networks.weights()
        return {"training": train, "adam": follow_gradients}.get(kind, operate)(case, device)


def record(case: Case) -> Case:
    stack = (
        f"chainer-acvae {chainer_acvae.__version__}, Chainer {chainer.__version__}, "
        f"NumPy {np.__version__}, Python {platform.python_version()}, {platform.machine()}"
    )
    return confirmed(dataclasses.replace(case, recorded_with=stack), answer(case))


def opening_steps(config: Config, steps: int, weights: Tensors | None = None) -> Case:
    """The batches and noise with which a real run begins, from its own or the given weights."""
    config = config.replace(device="cpu")
    dataset = datasets.load(config)
    method = methods.build(config, dataset.schema.layouts)
    settings = SMALL | {key: value for key, value in config.to_json().items() if key in SMALL}
    for name, columns in method.layouts._asdict().items():
        settings[name] = layout(columns.count(BERNOULLI), columns.count(GAUSSIAN), columns.groups)
    settings |= {"steps": steps, "dtype": config.dtype} | ({} if method.supervised else {"y": None})
    inputs = {f"weight/{name}": a for name, a in (weights or method.networks.weights()).items()}
    for step, batch in enumerate(islice(EpochIterator(method, dataset.train), steps), start=1):
        given = {"x": batch.x, "s": batch.s, "y": batch.y}
        given |= dict(zip(("noise", "noise2"), batch.noise, strict=False))
        inputs |= {f"step{step}/{name}": a for name, a in given.items() if a is not None}
    origin = "a saved run's weights" if weights else "fresh weights"
    data = Path(config.data).stem
    name = f"{data}-{config.method}-{config.cond}-{config.dtype}"
    return Case(name, f"real batches of {data}, from {origin}", settings, inputs)


def record_configuration(options: Settings, steps: int) -> Case:
    """`options` are settings of `acvae train`, as `config.json` spells them."""
    for key in options:
        if key not in SETTINGS:
            raise ParityError(f"there is no setting {key}{suggestion(key, SETTINGS)}")
    if options.get("engine") == "portable":
        raise ParityError(
            "cases hold stock Chainer's values, so engine=portable does not apply; for the "
            "portable engine's bits, use python -m parity bits FOLDER --trace STEP"
        )
    try:
        config = methods.configure(**{SETTINGS[key]: value for key, value in options.items()})
        return record(opening_steps(config, steps))
    except AcvaeError as error:
        raise ParityError(str(error)) from error


def record_run(run: Path, steps: int) -> Case:
    """From the run's trained weights, with fresh optimisers."""
    try:
        saved = model.load(run)
        case = opening_steps(saved.config, steps, saved.method.networks.weights())
    except AcvaeError as error:
        raise ParityError(str(error)) from error
    return record(dataclasses.replace(case, name=f"trained-{case.name}"))
