"""Take a PyTorch model through every stage."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from torch import nn

from parity.adapters.pytorch import layers
from parity.adapters.pytorch.borrowing import Borrowed
from parity.adapters.pytorch.links import judge_links
from parity.adapters.pytorch.networks import Network, implied_shape, named_parameters
from parity.adapters.pytorch.port import TorchPort
from parity.adapters.pytorch.updates import replay
from parity.checking.declaration import Declaration
from parity.errors import ParityError, one_line
from parity.stages.activations import judge_activations, judge_input
from parity.stages.checklist import Checklist
from parity.stages.losses import FIXED_BATCH_SIZES
from parity.stages.record import StepFailed, network_of
from parity.stages.training_step import StepJudge
from parity.stages.trials import BATCH_SIZES
from parity.stages.weighting import fixed_batch


def judge_layers(checklist: Checklist, port: TorchPort) -> None:
    given = port.sizes.baseline(port.sizes.batch_sizes[0])
    with ExitStack() as hooks:
        units = list(
            layers.watch_hidden_units(port.networks, hooks, checklist.declaration.extremes)
        )
        step = port.run(given)
    for name in "encoder", "decoder":
        if name in port.networks and port.networks[name].mapped:
            call = next(call for call in step.calls if call.network == name)
            judge_input(checklist, call, given, port.sizes.columns("kl"))
    judge_activations(checklist, [each.seen for each in units if each.seen])


def judge_step(checklist: Checklist, port: TorchPort) -> int | None:
    """Stops early, and gives the batch size, if the step is written for one that was not tried."""
    flexible = len(port.sizes.batch_sizes) > 1
    try:
        judge = StepJudge(checklist, port, port.survey())
    except StepFailed as failure:
        drawn = (len(draw.noise) for draw in failure.step.draws if draw.noise.ndim > 1)
        if flexible and (size := next((n for n in drawn if n in FIXED_BATCH_SIZES), None)):
            return size
        raise
    judge.find_row_order()
    steps = judge.training()
    if any(network.mapped for network in port.networks.values()):
        judge_layers(checklist, port)
    judge.judge_codes(steps)
    main_loss = judge.measure_main_loss()
    if flexible and (size := main_loss.fixed_batch_size()):
        return size
    judge.judge_main_loss(main_loss)
    judge.judge_adversary()
    parameters = port.borrowed.parameters
    mapped = [name for name, network in port.networks.items() if network.mapped]
    judge.judge_learning(
        steps, replay, parameters, [p for p in parameters if network_of(p) in mapped]
    )
    judge_links(checklist, port)
    return None


def examine(
    model: nn.Module,
    step: Callable[..., Any],
    networks: Mapping[str, Network],
    declaration: Declaration,
    shape: tuple[int, ...],
    dtype: str,
) -> Checklist:
    parameters = named_parameters(model, networks)
    shape = shape or implied_shape(networks, 1 + declaration.likelihood.startswith("gaussian"))
    modules = chain(model.modules(), *(network.modules() for network in networks.values()))
    batch_sizes = (declaration.batch_size,) if declaration.batch_size else BATCH_SIZES
    checklist = Checklist(declaration, dtype)
    with Borrowed(modules, parameters, dtype) as borrowed, np.errstate(all="ignore"):
        try:
            port = partial(TorchPort, step, networks, borrowed, shape, dtype)
            if size := judge_step(checklist, port(batch_sizes, declaration)):
                checklist, batch_sizes = Checklist(declaration, dtype), (size,)
                checklist.named("batch size", fixed_batch(size))
                judge_step(checklist, port(batch_sizes, declaration))
        except StepFailed as failure:
            error = failure.__cause__
            raise ParityError(
                f"the step fails on a {dtype} x of shape {(batch_sizes[0], *shape)}; if it needs "
                f"another, pass dtype, batch_size or shape. It raised {one_line(error)}"
            ) from error
    return checklist
