"""Answers the cases of Wang et al. with `jax_model`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from parity import Case
from parity.ports import jax_model
from parity.ports.jax_model import Hyper, Player
from parity.reference.networks import select
from parity.reference.operations import Array, Tensors


def flattened(tree: Any) -> Tensors:
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def resumed(player: Player, case: Case) -> Player:
    if not case.settings["adam_t"]:
        return player
    m, v = ({n: jnp.array(case.inputs[f"{key}/{n}"]) for n in player.weight} for key in "mv")
    return Player(player.weight, m, v, player.t + case.settings["adam_t"])


def adam_state(player: Player) -> dict[str, jax_model.Tree]:
    return {"m": player.m, "v": player.v, "weight": player.weight}


def train(case: Case) -> dict[str, Any]:
    hyper = Hyper(*(case.settings[key] for key in ("cond", "lambda", "gamma", "learning_rate")))
    main, adversary = (resumed(p, case) for p in jax_model.players(select(case.inputs, "weight/")))
    compiled, trace = jax.jit(jax_model.step, static_argnames="hyper"), {}
    for step in range(1, case.settings["steps"] + 1):
        batch = select(case.inputs, f"step{step}/")
        main, adversary, turns = compiled(main, adversary, **batch, hyper=hyper)
        trace[f"step{step}/main"] = turns["main"] | adam_state(main)
        trace[f"step{step}/adversary"] = turns["adversary"] | adam_state(adversary)
    return trace


def follow_gradients(case: Case) -> dict[str, Any]:
    player, trace = resumed(jax_model.fresh_player(select(case.inputs, "weight/")), case), {}
    for step in range(1, case.settings["steps"] + 1):
        grads = jax.tree.map(jnp.array, select(case.inputs, f"step{step}/grad/"))
        player = jax.jit(jax_model.adam)(player, grads, case.settings["learning_rate"])
        trace[f"step{step}"] = adam_state(player)
    return trace


def operate(settings: Mapping[str, Any], given: Tensors) -> dict[str, Any]:
    operations: dict[str, tuple[Callable[..., jax.Array], list[str], list[str]]] = {
        "activation": (jnp.tanh, ["a"], []),
        "kl": (jax_model.kl, ["mean", "ln_var"], []),
        "sample": (jax_model.sample, ["mean", "ln_var"], ["noise"]),
        "nll": (jax_model.bernoulli_nll, ["output"], ["target"]),
    }
    function, variables, constants = operations[settings["kind"]]
    if settings.get("layout", {}).get("categorical"):
        function = jax_model.cross_entropy
    value, backward = jax.vjp(
        lambda *arguments: function(*arguments, *(given[name] for name in constants)),
        *(given[name] for name in variables),
    )
    grads = backward(given.get("upstream", jnp.ones_like(value)))
    return {"value": value, "grad": dict(zip(variables, grads, strict=True))}


def answer(case: Case) -> Tensors:
    settings, kind = case.settings, case.settings["kind"]
    with jax.enable_x64(settings["dtype"] == "float64"):
        if kind == "initialisation":
            return flattened(jax.jit(jax_model.initialise)(jax.random.key(0)))
        if kind in ("training", "adam"):
            return flattened((train if kind == "training" else follow_gradients)(case))
        compiled = jax.jit(partial(operate, settings))
        return flattened({t: compiled(select(case.inputs, f"{t}/")) for t in settings["trials"]})


def elbo(settings: Mapping[str, Any], weights: Tensors, x: Array, s: Array, noise: Array) -> float:
    with jax.enable_x64(settings["dtype"] == "float64"):
        given = jax.tree.map(jnp.array, {"weights": weights, "x": x, "s": s, "noise": noise})
        loss, _ = jax_model.main_loss(**given, adversary={}, hyper=Hyper(settings["cond"]))
        return -float(loss)
