"""Chainer's optimisers hold the state, so that any engine resumes another's run."""

from typing import Any

from chainer_acvae.core import chainer
from chainer_acvae.nn import Kernels


def plain_adam_step(optimizer: Any, kernels: Kernels) -> tuple[float, ...]:
    """Counts a step, and gives its size, 1 − β1, 1 − β2 and ε; nothing unless it is plain Adam."""
    adam, layers = optimizer.hyperparam, [x for n in optimizer.target.children() for x in n.layers]
    parameters = [parameter for layer in layers for parameter in (layer.W, layer.b)]
    rules = [parameter.update_rule for parameter in parameters]
    if (
        type(optimizer) is not chainer.optimizers.Adam
        or (adam.eta != 1 or adam.weight_decay_rate or adam.amsgrad or adam.adabound)
        or any(map(_has_hooks, (optimizer, *rules)))
        or not all(_follows(rule, optimizer) for rule in rules)
    ):
        return ()
    optimizer.t += 1
    for parameter, rule in zip(parameters, rules, strict=True):
        rule.t += 1
        if rule.state is None:
            rule._init_states(parameter)
    return kernels.step_size(optimizer), 1 - adam.beta1, 1 - adam.beta2, adam.eps


def _has_hooks(owner: Any) -> bool:
    return bool(owner._hookable._pre_update_hooks or owner._hookable._post_update_hooks)


def _follows(rule: Any, optimizer: Any) -> bool:
    """Whether a parameter's rule is on, in step with its optimiser, and has no settings itself."""
    is_adam = type(rule) is chainer.optimizers.adam.AdamRule and len(vars(rule.hyperparam)) == 1
    return is_adam and rule.enabled and rule.t == optimizer.t
