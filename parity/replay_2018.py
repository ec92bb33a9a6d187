"""Answers the cases on the papers' own stack: Python 3.6, Chainer 4.0.0 and NumPy 1.14.

    python3.6 parity/replay_2018.py CASES ANSWERS

It imports nothing of this project and is written as a script of that day would have been, with
Chainer's own links, losses, initialiser and Adam. `python -m parity check ANSWERS` judges it.
"""
# ruff: noqa: UP006, UP035

import argparse
import json
import sys
from pathlib import Path
from typing import Any, Dict, Tuple

import chainer
import chainer.functions as F
import chainer.links as L
import h5py
import numpy as np

Value = Any  # an array or a Chainer variable
Named = Dict[str, Any]


def under(tensors: Named, prefix: str) -> Named:
    return {name[len(prefix) :]: a for name, a in tensors.items() if name.startswith(prefix)}


def copied(tensors: Named, prefix: str) -> Named:
    return {
        prefix + name: np.array(value.data if isinstance(value, chainer.Variable) else value)
        for name, value in tensors.items()
    }


def spread(a: Value, like: Value) -> Value:
    return F.broadcast_to(a, like.shape)  # Chainer 4 does not broadcast by itself


def sample(mean: Value, ln_var: Value, noise: Value) -> Value:
    z = spread(mean, noise) + spread(F.exp(ln_var / 2), noise) * noise
    return F.reshape(z, (-1, noise.shape[-1]))


def kl(mean: Value, ln_var: Value) -> Value:
    return F.gaussian_kl_divergence(mean, ln_var) / len(mean)


def row_kls(mean: Value, ln_var: Value, prior_mean: Value, prior_ln_var: Value) -> Value:
    ratio = (F.exp(ln_var) + F.square(mean - prior_mean)) * F.exp(-prior_ln_var)
    return F.sum(prior_ln_var - ln_var + ratio - 1, axis=-1) / 2


def gaussian_kl(mean: Value, ln_var: Value, prior_mean: Value, prior_ln_var: Value) -> Value:
    return F.mean(row_kls(mean, ln_var, prior_mean, prior_ln_var))


def pairs(rows: Value) -> Tuple[Value, Value]:
    return F.broadcast(F.expand_dims(rows, 1), F.expand_dims(rows, 0))


def kl_matrix(mean: Value, ln_var: Value) -> Value:
    (mean_i, mean_j), (ln_var_i, ln_var_j) = pairs(mean), pairs(ln_var)
    return row_kls(mean_i, ln_var_i, mean_j, ln_var_j)


def pairwise_kl(mean: Value, ln_var: Value) -> Value:
    return F.mean(kl_matrix(mean, ln_var))


def mmd(z: Value, s: Value) -> Value:
    left, right = pairs(z)
    kernel = F.exp(-F.sum(F.square(left - right), axis=2) / (2 * z.shape[1]))
    groups = [member for member in s.T if 0 < member.sum() < len(s)]
    total = 0 * F.sum(kernel)
    for member in groups:
        contrast = member / member.sum() - (1 - member) / (1 - member).sum()
        total += F.sum(kernel * np.outer(contrast, contrast)) / len(groups)
    return total


def nll(output: Value, target: Value, layout: Named) -> Value:
    b, g = layout["bernoulli"], layout["gaussian"]
    total = F.bernoulli_nll(target[:, :b], output[:, :b]) / len(target) if b else 0
    if g:
        ln_var = F.log(0.01 + F.exp(output[:, b + g : b + 2 * g]))
        total += F.gaussian_nll(target[:, b : b + g], output[:, b : b + g], ln_var) / len(target)
    start = b + g
    for size in layout["categorical"]:
        labels = target[:, start : start + size].argmax(axis=1).astype(np.int32)
        total += F.softmax_cross_entropy(output[:, start + g : start + g + size], labels)
        start += size
    return total


class ReverseGradient(chainer.Function):
    def __init__(self, scale: float) -> None:
        self.scale = scale

    def forward(self, inputs: Any) -> Any:
        return inputs

    def backward(self, inputs: Any, gradients: Any) -> Any:
        return (-self.scale * gradients[0],)


class Player:
    """Some parameters, and the Adam that moves them."""

    def __init__(self, parameters: Named, settings: Named, inputs: Named) -> None:
        self.parameters, self.link = parameters, chainer.Link()
        with self.link.init_scope():
            for number, parameter in enumerate(parameters.values()):
                setattr(self.link, f"p{number}", parameter)
        self.adam = chainer.optimizers.Adam(settings["learning_rate"])
        self.adam.setup(self.link)
        for name, parameter in parameters.items() if settings["adam_t"] else ():
            parameter.update_rule.t = settings["adam_t"]
            parameter.update_rule._state = {key: inputs[f"{key}/{name}"] for key in "mv"}

    def update(self) -> Named:
        self.adam.update()
        state = {}
        for name, parameter in self.parameters.items():
            state.update({f"{key}/{name}": parameter.update_rule.state[key] for key in "mv"})
            state[f"weight/{name}"] = parameter
        return state

    def minimise(self, loss: Value) -> Named:
        self.link.cleargrads()
        loss.backward()
        grads = {f"grad/{name}": parameter.grad for name, parameter in self.parameters.items()}
        return {"loss": loss, **grads, **self.update()}


class Model:
    def __init__(self, settings: Named, inputs: Named) -> None:
        self.settings = settings
        self.seen: Named = {}
        self.parameters = {n: chainer.Parameter(a) for n, a in under(inputs, "weight/").items()}

    def keep(self, name: str, value: Value) -> Value:
        self.seen[name] = value
        return value

    def mlp(self, name: str, *parts: Value) -> Value:
        h = self.keep(f"{name}/input", F.concat(parts))
        layers = under(self.parameters, f"{name}/")
        for i in range(1, len(layers) // 2 + 1):
            if i > 1:
                h = self.keep(f"{name}/h{i - 1}", F.tanh(h))
            h = self.keep(f"{name}/l{i}", F.linear(h, layers[f"l{i}/W"], layers[f"l{i}/b"]))
        return h

    def score(self, name: str, variable: str, batch: Named, *parts: Value) -> Value:
        target = np.tile(batch[variable], (self.settings["k"], 1))
        output = self.mlp(name, *parts)
        return self.keep(f"{name}/nll", nll(output, target, self.settings[variable]))

    def draw(self, level: str, noise: Value, *parts: Value) -> Tuple[Value, Value, Value]:
        mean, ln_var = F.split_axis(self.mlp(f"encoder{level}", *parts), 2, axis=1)
        self.seen.update({f"mean{level}": mean, f"ln_var{level}": ln_var})
        return mean, ln_var, self.keep(f"z{level}", sample(mean, ln_var, noise))

    def main_loss(self, batch: Named) -> Value:
        method, cond, lam, k = (self.settings[key] for key in ("method", "cond", "lambda", "k"))
        given = (batch["x"], batch["s"]) if cond == "full" else (batch["x"],)
        if method == "xie":
            z = self.keep("z", self.mlp("encoder", *given))
            guess = self.score("adversary", "s", batch, ReverseGradient(lam)(z))
            return self.score("predictor", "y", batch, z) + guess
        mean, ln_var, z = self.draw("", batch["noise"], *given)
        s = np.tile(batch["s"], (k, 1))
        error = self.score("decoder", "x", batch, *((z,) if cond == "basic" else (z, s)))
        if method == "censored":
            loss = self.settings["gamma"] * self.keep("kl", kl(mean, ln_var)) + error
            return loss - lam * self.score("adversary", "s", batch, z) if lam else loss
        if method == "invariant":
            bound = self.keep("pairwise_kl", pairwise_kl(mean, ln_var))
            return self.keep("kl", kl(mean, ln_var)) + lam * bound + (1 + lam) * error
        prediction = self.score("predictor", "y", batch, z)
        if method == "vib":
            bound = self.keep("pairwise_kl", pairwise_kl(mean, ln_var))
            return prediction + (self.settings["beta"] + lam) * bound + lam * error
        y = np.tile(batch["y"], (k, 1))
        mean2, ln_var2, z2 = self.draw("2", batch["noise2"].reshape(1, *z.shape), z, y)
        prior = F.split_axis(self.mlp("decoder2", z2, y), 2, axis=1)
        gap = gaussian_kl(F.tile(mean, (k, 1)), F.tile(ln_var, (k, 1)), *prior)
        bound = error + self.keep("kl2", kl(mean2, ln_var2)) + self.keep("conditional_kl", gap)
        return bound + self.settings["alpha"] * prediction + lam * self.keep("mmd", mmd(z, s))


def train(settings: Named, inputs: Named) -> Named:
    model, trace = Model(settings, inputs), {}
    turns: Named = {}
    for name, parameter in model.parameters.items():
        alone = name.startswith("adversary/") and settings["method"] != "xie"
        turns.setdefault("adversary" if alone else "main", {})[name] = parameter
    players = {turn: Player(parameters, settings, inputs) for turn, parameters in turns.items()}
    for step in range(1, settings["steps"] + 1):
        batch, model.seen = under(inputs, f"step{step}/"), {}
        results = players["main"].minimise(model.main_loss(batch))
        trace.update(copied({**model.seen, **results}, f"step{step}/main/"))
        if "adversary" in players:
            z, model.seen = model.seen["z"].data, {}
            results = players["adversary"].minimise(model.score("adversary", "s", batch, z))
            trace.update(copied({**model.seen, **results}, f"step{step}/adversary/"))
    return trace


def follow_gradients(settings: Named, inputs: Named) -> Named:
    player, trace = Player(Model(settings, inputs).parameters, settings, inputs), {}
    for step in range(1, settings["steps"] + 1):
        for name, parameter in player.parameters.items():
            parameter.grad = inputs[f"step{step}/grad/{name}"]
        trace.update(copied(player.update(), f"step{step}/"))
    return trace


def initialise(settings: Named, inputs: Named) -> Named:
    """The paper's networks, with full conditioning, as Chainer's defaults make them."""
    np.random.seed(0)
    pixels, classes = settings["x"]["bernoulli"], settings["s"]["categorical"][0]
    latent, hidden, trace = settings["latent"], settings["hidden"], {}
    for name, (fan_in, fan_out) in {
        "encoder": (pixels + classes, 2 * latent),
        "decoder": (latent + classes, pixels),
        "adversary": (latent, classes),
    }.items():
        network = chainer.Chain(l1=L.Linear(fan_in, hidden), l2=L.Linear(hidden, fan_out))
        trace.update(copied(dict(network.namedparams()), name))
    return trace


OPERATIONS: Named = {
    "activation": lambda a: F.tanh(a),
    "sample": sample,
    "kl": kl,
    "gaussian_kl": gaussian_kl,
    "kl_matrix": kl_matrix,
    "pairwise_kl": pairwise_kl,
    "mmd": mmd,
    "nll": nll,
}


def operate(settings: Named, inputs: Named) -> Named:
    trace = {}
    for trial in settings["trials"]:
        given = under(inputs, f"{trial}/")
        upstream = given.pop("upstream", 1)
        if "layout" in settings:
            given["layout"] = settings["layout"]
        constants = ("layout", "target", "s", "noise")
        variables = {n: chainer.Variable(a) for n, a in given.items() if n not in constants}
        value = OPERATIONS[settings["kind"]](**{**given, **variables})
        trace[f"{trial}/value"] = value.data
        if settings["kind"] != "kl_matrix":
            F.sum(value * upstream).backward()
            trace.update({f"{trial}/grad/{name}": v.grad for name, v in variables.items()})
    return trace


def answer(path: Path) -> Named:
    inputs = {}

    def read(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            inputs[name] = node[()]

    with h5py.File(str(path), "r") as case:
        if case.attrs.get("version") != 1:
            sys.exit(f"error: {path} is not a case of format version 1")
        settings = json.loads(case.attrs["settings"])
        case["inputs"].visititems(read)
    kinds = {"training": train, "adam": follow_gradients, "initialisation": initialise}
    with np.errstate(over="ignore"):  # in softplus, on the way to a gradient of exactly 1
        return kinds.get(settings["kind"], operate)(settings, inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", type=Path, help="a folder of cases, such as parity/vectors")
    parser.add_argument("answers", type=Path, help="a new folder for the answers")
    args = parser.parse_args()
    paths = sorted(args.cases.glob("*.h5"))
    if not paths:
        sys.exit(f"error: there are no cases in {args.cases}")
    try:
        args.answers.mkdir(parents=True)
        for path in paths:
            np.savez(str(args.answers / f"{path.stem}.npz"), **answer(path))
    except OSError as error:
        sys.exit(f"error: {error}")
    print(f"{len(paths)} answers from Chainer {chainer.__version__}, NumPy {np.__version__}")


if __name__ == "__main__":
    main()
