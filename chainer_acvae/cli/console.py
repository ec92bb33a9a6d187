"""How a run looks in a terminal, or as plain lines in a pipe."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tqdm import tqdm

from chainer_acvae.core import WEIGHTS, counted
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.methods import configure
from chainer_acvae.reporting.published import stated_for
from chainer_acvae.training import recipe
from chainer_acvae.training.loop import Observer, Record, Training
from chainer_acvae.training.metrics import OF_THE_ADVERSARY, shown

FIRST_WORD_SECONDS = 2


class Console(Observer):
    _next_word = 0.0

    def reading(self, file: str, number: int, rows: int) -> None:
        """Silent for a small file, and ever less often for a long one."""
        if not self._next_word:
            self._opened, self._next_word = time.monotonic(), FIRST_WORD_SECONDS
        if (elapsed := time.monotonic() - self._opened) >= self._next_word:
            self._next_word = 1.3 * elapsed + FIRST_WORD_SECONDS
            self.note(
                f"Reading {file}: pass {number}, row {rows:,} [{tqdm.format_interval(elapsed)}]"
            )

    def finalize(self) -> None:
        self._bar.close()  # however the Trainer ends, before anything else is printed

    def note(self, message: str) -> None:
        tqdm.write(message)
        sys.stdout.flush()

    def begin(self, training: Training, folder: Path) -> None:
        config, done = training.config, len(training.history)
        for line in training.dataset.notes:
            self.note(line)
        threads = counted(config.threads, "thread") if config.threads else "the system's threads"
        device = f"CPU, {threads}" if config.device == "cpu" else f"GPU {config.device}"
        engine = training.method.engine.name
        self.note(f"Device: {device}. Engine: {engine}, {config.dtype}. Run: {folder}")
        if done:
            self.note(f"Resuming after epoch {done} of {config.epochs}.")
        steps = training.updater.batches.steps_per_epoch
        self._epochs, self._first, self._began = config.epochs, done, time.monotonic()
        self._every = recipe.epochs_at_once(config, len(training.dataset.train))
        self._bar = tqdm(
            initial=done * steps,
            total=config.epochs * steps,
            disable=None,  # in a pipe
            leave=False,
            smoothing=0,
            bar_format="{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left, {rate_fmt}",
            unit=" steps",
        )

    def step(self, number: int) -> None:
        self._bar.update(number - self._bar.n)

    def epoch(self, record: Record) -> None:
        epoch, elapsed = record["epoch"], time.monotonic() - self._began
        if (self._epochs - epoch) % self._every:
            return
        left = elapsed / (epoch - self._first) * (self._epochs - epoch)
        figures = [f"{short} {value}" for _, short, _, value in shown(record)]
        clock = f"[{tqdm.format_interval(elapsed)}, {tqdm.format_interval(left)} left]"
        self.note("  ".join([f"epoch {epoch}/{self._epochs}", *figures, clock]))


def print_summary(model: Fitted, metrics: Mapping[str, Any]) -> None:
    """On a user's own data, the co-trained adversary's score would pass for the leak."""
    config = model.config
    stated = {} if model.alignment or config.weights else stated_for(config)
    has_adversary = any(name.startswith(OF_THE_ADVERSARY) for name in metrics)
    if is_own := recipe.is_own(config.data):
        metrics = {k: v for k, v in metrics.items() if not k.startswith(OF_THE_ADVERSARY)}
    print(f"On the {'validation' if config.validation else 'test'} set:")
    for name, _, label, value in shown(metrics):
        paper = f"   (the paper: {stated[name]})" if name in stated else ""
        print(f"  {label:<26}{value:>9}{paper}")
    preset = configure(method=config.method, data=config.data)
    changed = set(preset.differences(config)) - {*WEIGHTS, "cond", "seed"}
    if stated and (changed or config.epochs != preset.epochs):
        print("This run's length or sizes are not the preset's, so do not expect that figure.")
    if is_own or not has_adversary:
        print("These figures say nothing of the leak. Measure it with `acvae audit`.")
    else:
        print(
            "The co-trained adversary gives only a lower bound on the leak; "
            "`acvae audit` trains stronger ones."
        )
