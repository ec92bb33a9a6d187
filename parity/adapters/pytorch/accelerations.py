"""Turn off what makes a step fast and should not change what it computes."""

import copy
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch

from parity.adapters.pytorch.attributes import restorer


@contextmanager
def unaccelerated() -> Iterator[None]:
    """Compiled code runs as it is written, and autocast leaves the precision alone."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:  # or else nothing is compiled
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(mock.patch("torch.set_autocast_enabled"))
        yield


@contextmanager
def scaling_by(scale: float) -> Iterator[list[torch.amp.GradScaler]]:
    """Each GradScaler scales by this, and is left as it was. Gives those that were used."""
    scalers: list[torch.amp.GradScaler] = []
    original = torch.amp.GradScaler.scale

    def scaled(scaler: torch.amp.GradScaler, loss: torch.Tensor) -> torch.Tensor:
        if scaler.is_enabled() and scaler not in scalers:
            scalers.append(scaler)
            stack.callback(restorer(scaler))
            scaler.load_state_dict(scaler.state_dict() | {"scale": scale, "_growth_tracker": 0})
            scaler._per_optimizer_states = copy.copy(scaler._per_optimizer_states)
        return original(scaler, loss)

    with ExitStack() as stack, mock.patch.object(torch.amp.GradScaler, "scale", scaled):
        yield scalers
