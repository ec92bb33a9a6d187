"""Let a LightningModule take a training step outside `Trainer.fit`."""

import importlib
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

PACKAGES = "lightning.pytorch", "pytorch_lightning"


@contextmanager
def with_a_trainer(model: Any) -> Iterator[None]:
    """One that hands out the optimisers, and logs nothing. Any other model needs none."""
    loaded = (importlib.import_module(name) for name in PACKAGES if name in sys.modules)
    package = next((each for each in loaded if isinstance(model, each.LightningModule)), None)
    if package is None:
        yield
        return
    with mock.patch.object(logging.Logger, "info"):  # it would list the hardware
        trainer = package.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
    with mock.patch.object(model, "_trainer", trainer), mock.patch.object(model, "log"):
        trainer.strategy.connect(model)
        trainer.strategy.setup_optimizers(trainer)
        yield
