"""Take a PyTorch model through every stage."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import numpy as np
from torch import nn

from parity.adapters.pytorch.accelerations import unaccelerated
from parity.adapters.pytorch.borrowing import Borrowed
from parity.adapters.pytorch.lightning import with_a_trainer
from parity.adapters.pytorch.links import judge_links
from parity.adapters.pytorch.networks import Network, implied_shape, named_parameters
from parity.adapters.pytorch.port import InParts, TorchPort
from parity.adapters.pytorch.updates import replay
from parity.checking.declaration import Declaration
from parity.checking.findings import Cause
from parity.errors import ParityError, one_line
from parity.stages.checklist import Checklist
from parity.stages.inputs import any_differs
from parity.stages.record import StepFailed
from parity.stages.training_step import StepJudge
from parity.stages.trials import BATCH_SIZES

UNSCALED_LATE = Cause(
    "scaled-gradients",
    "What an optimiser receives depends on the GradScaler's scale.",
    "Call scaler.unscale_(optimiser) before you clip, and step through scaler.step.",
    inconsistent=True,
)
IN_PARTS = (
    "it accumulates gradients over parts of the batch; check it with one part, or give its loss "
    "to parity.compare"
)


def judge_scaling(checklist: Checklist, port: TorchPort) -> None:
    """The other stages had a scale of 1. A power of two must change no bit of a gradient."""
    received = []
    for port.loss_scale in 2.0**10, 1.0:
        step = port.run(port.sizes.baseline(port.sizes.batch_sizes[0]), detailed=True)
        received.append([each for update in step.updates for each in update.gradients.values()])
    checklist.right("loss scaling")
    if any_differs(received[1], received[0], checklist.tolerance):
        checklist.named("loss scaling", UNSCALED_LATE)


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
    borrowed = Borrowed(modules, parameters, dtype)
    with with_a_trainer(model), borrowed, unaccelerated(), np.errstate(all="ignore"):
        try:
            port = TorchPort(step, networks, borrowed, shape, dtype, batch_sizes, declaration)
            StepJudge(checklist, port, port.survey()).judge(replay, parameters)
            judge_links(checklist, port)
            if port.scaled:
                judge_scaling(checklist, port)
        except InParts:
            checklist.not_seen("the step", IN_PARTS)
        except StepFailed as failure:
            error = failure.__cause__
            raise ParityError(
                f"the step fails on a {dtype} x of shape {(batch_sizes[0], *shape)}; if it needs "
                f"another, pass dtype, batch_size or shape. It raised {one_line(error)}"
            ) from error
    return checklist
