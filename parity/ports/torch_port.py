"""Answers the cases of Wang et al. with `torch_model`, which hooks watch from outside."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from parity import Case
from parity.ports import torch_model
from parity.reference.networks import select
from parity.reference.operations import Array, Tensors

Adam = Callable[..., torch.optim.Optimizer]
Parameters = Mapping[str, nn.Parameter]


def copied(tensors: Mapping[str, Tensor], prefix: str) -> Tensors:
    return {prefix + name: value.detach().numpy().copy() for name, value in tensors.items()}


def build(settings: Mapping[str, Any]) -> torch_model.CensoredVAE:
    return torch_model.CensoredVAE(
        settings["cond"],
        settings["lambda"],
        settings["gamma"],
        pixels=settings["x"]["bernoulli"],
        classes=settings["s"]["categorical"][0],
        **{size: settings[size] for size in ("latent", "hidden", "layers")},
    ).to(getattr(torch, settings["dtype"]))


def resumed(adam: Adam, parameters: Parameters, case: Case) -> torch.optim.Optimizer:
    optimizer = adam(list(parameters.values()), lr=case.settings["learning_rate"])
    if t := case.settings["adam_t"]:
        for name, parameter in parameters.items():
            m, v = (torch.tensor(case.inputs[f"{key}/{name}"]) for key in "mv")
            optimizer.state[parameter] = {
                "step": torch.tensor(1.0 * t),
                "exp_avg": m,
                "exp_avg_sq": v,
            }
    return optimizer


def adam_state(optimizer: torch.optim.Optimizer, parameters: Parameters) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {}
    for name, parameter in parameters.items():
        moments = optimizer.state[parameter]
        state |= {f"m/{name}": moments["exp_avg"], f"v/{name}": moments["exp_avg_sq"]}
        state[f"weight/{name}"] = parameter
    return state


def train(case: Case, adam: Adam) -> Tensors:
    model = build(case.settings)
    model.load(select(case.inputs, "weight/"))
    trace: Tensors = {}
    layers: dict[str, Tensor] = {}

    def watch_layer(network: str, number: int, _: Any, given: tuple[Tensor], out: Tensor) -> None:
        layers[f"{network}/h{number - 1}" if number > 1 else f"{network}/input"] = given[0]
        layers[f"{network}/l{number}"] = out

    def watch_turn(turn: str, parameters: Parameters, optimizer: Any, *_: Any) -> None:
        grads = {f"grad/{name}": p.grad for name, p in parameters.items() if p.grad is not None}
        trace.update(copied(layers | grads | adam_state(optimizer, parameters), f"{step}/{turn}/"))
        layers.clear()

    for network, mlp in model.named_children():
        for number, layer in enumerate(mlp.children(), start=1):
            layer.register_forward_hook(partial(watch_layer, network, number))
    names = {parameter: name for name, parameter in model.chainer_parameters().items()}
    optimizers = {}
    for turn, player in zip(("main", "adversary"), model.players(), strict=True):
        parameters = {names[parameter]: parameter for parameter in player}
        optimizers[turn] = resumed(adam, parameters, case)
        optimizers[turn].register_step_post_hook(partial(watch_turn, turn, parameters))

    for step in (f"step{number + 1}" for number in range(case.settings["steps"])):
        batch = {name: torch.tensor(a) for name, a in select(case.inputs, f"{step}/").items()}
        terms, loss = torch_model.train_step(
            model, optimizers["main"], optimizers["adversary"], **batch
        )
        trace |= copied(terms, f"{step}/main/")
        trace |= copied({"adversary/nll": loss, "loss": loss}, f"{step}/adversary/")
    return trace


def follow_gradients(case: Case, adam: Adam) -> Tensors:
    weights = select(case.inputs, "weight/")
    parameters = {name: nn.Parameter(torch.tensor(a)) for name, a in weights.items()}
    optimizer = resumed(adam, parameters, case)
    trace: Tensors = {}
    for step in range(1, case.settings["steps"] + 1):
        for name, parameter in parameters.items():
            parameter.grad = torch.tensor(case.inputs[f"step{step}/grad/{name}"])
        optimizer.step()
        trace |= copied(adam_state(optimizer, parameters), f"step{step}/")
    return trace


def operate(case: Case, trial: str) -> Tensors:
    given = {name: torch.tensor(a) for name, a in select(case.inputs, f"{trial}/").items()}
    operations: dict[str, tuple[Callable[..., Tensor], list[str], list[str]]] = {
        "activation": (torch.tanh, ["a"], []),
        "kl": (torch_model.kl, ["mean", "ln_var"], []),
        "sample": (torch_model.sample, ["mean", "ln_var"], ["noise"]),
        "nll": (torch_model.bernoulli_nll, ["output"], ["target"]),
    }
    function, variables, constants = operations[case.settings["kind"]]
    if case.settings.get("layout", {}).get("categorical"):
        function = nn.functional.cross_entropy
    arguments = [given[name].requires_grad_() for name in variables]
    value = function(*arguments, *(given[name] for name in constants))
    grads = torch.autograd.grad(value, arguments, given.get("upstream"))
    named = {f"grad/{name}": grad for name, grad in zip(variables, grads, strict=True)}
    return copied({"value": value, **named}, f"{trial}/")


def answer(case: Case, adam: Adam = torch_model.ChainerAdam) -> Tensors:
    kind = case.settings["kind"]
    if kind == "initialisation":
        torch.manual_seed(0)
        return copied(build(case.settings).chainer_parameters(), "")
    if kind in ("training", "adam"):
        return (train if kind == "training" else follow_gradients)(case, adam)
    return {
        name: a for trial in case.settings["trials"] for name, a in operate(case, trial).items()
    }


@torch.no_grad()
def elbo(settings: Mapping[str, Any], weights: Tensors, x: Array, s: Array, noise: Array) -> float:
    model = build(settings)
    model.load(weights)
    terms = model(*map(torch.as_tensor, (x, s, noise)))
    return -float(terms["kl"] + terms["decoder/nll"])
