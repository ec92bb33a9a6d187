"""The portable engine, as a port: every tensor of every float32 case, at the case's tolerances."""

from dataclasses import replace

import numpy as np
import pytest

import parity
from chainer_acvae.core import L, chainer, halves, to_host
from chainer_acvae.engines.adam import plain_adam_step
from chainer_acvae.engines.kernels.portable import portable_kernels
from chainer_acvae.engines.stock import StockEngine
from chainer_acvae.engines.tape import Node, PortableTape
from chainer_acvae.nn import MLP, losses, using_engine
from parity.recording import recorder
from parity.reference.networks import select

ONE = np.float32(1)


class Watched:
    """Kernels that also keep what the tape never holds: values before tanh, and gradients."""

    def __init__(self, kernels):
        self._kernels, self.calls = kernels, {}

    def __getattr__(self, name):
        return getattr(self._kernels, name)

    def linear(self, x, layer, tanh):
        self.calls[layer] = x, self._kernels.linear(x, layer, False)
        return self._kernels.linear(x, layer, tanh)

    def learn(self, x, layer, gradient, step):
        self._kernels.learn(x, layer, gradient, step)
        for each, by in (layer.W, self.dot(gradient.T, x)), (layer.b, self.sum(gradient, axis=0)):
            each.grad = layer.xp.asarray(to_host(by))


class InStocksPlace(PortableTape, StockEngine):
    pass


class Recording(recorder.RecordingEngine, InStocksPlace):
    def __init__(self, method):
        recorder.RecordingEngine.__init__(self, method)
        PortableTape.__init__(self, Watched(portable_kernels(method.device.xp, 1)))

    def _note_network(self, network, layers, output):
        super()._note_network(
            network, [self.kernels.calls[each] for each in network.layers], output
        )


def follow_gradients(case, kernels, place):
    """Each array is the weights of a layer whose one input is 1."""
    trace = {}
    for name, weight in select(case.inputs, "weight/").items():
        network = MLP([1, weight.size], np.random.default_rng(0), "float32").to_device(place)
        optimizer = chainer.optimizers.Adam(case.settings["learning_rate"]).setup(network)
        inputs = {
            f"{kind}/l1/{part}": case.inputs[f"{kind}/{name}"].reshape(shape)
            for kind in ("weight", "m", "v")
            for part, shape in (("W", (-1, 1)), ("b", -1))
            if f"{kind}/{name}" in case.inputs
        }
        recorder.restore_optimiser(optimizer, replace(case, inputs=inputs))
        for step in range(1, case.settings["steps"] + 1):
            gradient = place.send(case.inputs[f"step{step}/grad/{name}"].reshape(1, -1))
            adam = plain_adam_step(optimizer, [network], kernels)
            kernels.learn(place.xp.ones((1, 1), "float32"), network.l1, gradient, adam)
            state = recorder.optimiser_state(optimizer)
            for kind in ("weight", "m", "v"):
                trace[f"step{step}/{kind}/{name}"] = state[f"{kind}/l1/W"].reshape(weight.shape)
    return trace


def operate(settings, given, kernels, place):
    def leaf(*names):
        """As a layer's output is, which on a GPU is not CuPy's own kind of array."""
        x = place.xp.concatenate([given[name] for name in names], axis=1)
        return Node(kernels.dot(x, place.xp.eye(x.shape[1], dtype="float32")), [], None)

    kind, upstream = settings["kind"], given.get("upstream", ONE)
    if kind == "activation":
        width = upstream.shape[1]
        identity = L.Linear(width, width, initialW=np.eye(width)).to_device(place)
        value = kernels.linear(given["a"], identity, True)
        return {"value": value, "grad/a": kernels.linear_backward(upstream, identity, value)}
    if kind == "kl_matrix":
        posterior = leaf("mean", "ln_var").array
        rows = [Node(posterior[i : i + 1], [], None) for i in range(len(posterior))]
        return {
            "value": np.array(
                [[float(losses.conditional_kl(i, j).array) for j in rows] for i in rows]
            )
        }

    q = ("mean", "ln_var")
    operation, variables, constants = {
        "nll": (losses.nll, [["output"]], {"observed": given.get("target")}),
        "mmd": (losses.mmd, [["z"]], {"groups": given.get("s")}),
        "sample": (losses.sample, [q], {"noise": given.get("noise")}),
        "gaussian_kl": (losses.conditional_kl, [q, ("prior_mean", "prior_ln_var")], {}),
        "kl": (losses.prior_kl, [q], {}),
        "pairwise_kl": (losses.pairwise_kl, [q], {}),
    }[kind]
    if kind == "nll":
        constants["layout"] = recorder.package_layout(settings["layout"])
    node = operation(*(leaf(*names) for names in variables), **constants)
    trace = {"value": node.array}
    for names, gradient in zip(variables, node.backward(upstream), strict=True):
        parts = halves(gradient) if len(names) == 2 else [gradient]
        trace |= {f"grad/{name}": part for name, part in zip(names, parts, strict=True)}
    return trace


@pytest.mark.parametrize("name", [name for name in parity.case_names() if name.endswith("float32")])
def test_a_case(name, kernels, place, device):
    case = parity.load_case(name)
    if case.settings["kind"] == "training":
        answer = recorder.train(case, device, Recording)
    elif case.settings["kind"] == "adam":
        answer = follow_gradients(case, kernels, place)
    else:
        answer = {}
        for trial in case.settings["trials"]:
            given = {key: place.send(a) for key, a in select(case.inputs, f"{trial}/").items()}
            with using_engine(PortableTape(kernels)):
                found = operate(case.settings, given, kernels, place)
            answer |= {f"{trial}/{key}": to_host(value) for key, value in found.items()}
    report = parity.check(case, answer)
    assert report, str(report)
