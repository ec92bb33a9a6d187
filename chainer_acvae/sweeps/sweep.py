"""Runs a list of jobs, each in its own folder."""

import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from chainer_acvae import data
from chainer_acvae.core import READING, SHIPPED_DATA, AcvaeError, Config
from chainer_acvae.sweeps.grid import Job
from chainer_acvae.sweeps.worker import run_in_process
from chainer_acvae.training.folder import RunFolder

Slot: TypeAlias = Callable[[Job, Path], None]  # finishes one job at a time, or raises
DATA_SETTINGS = (
    *("data", "test_data", "nuisance", "target", "ignore", "kinds", "missing", *READING),
    *("other_nuisances", "split_by", "cond", "validation", "seed", "dtype", "network"),
)


def refuse_changed_data(jobs: Sequence[Job], out: Path) -> None:
    """Runs on a file's old rows must not be listed with runs on its new ones."""

    @functools.cache
    def gives(config: Config, sha256: str) -> bool:
        return data.reopen(config, lambda found: found.sha256() == sha256).sha256() == sha256

    for job in jobs:
        folder, config = RunFolder(out / job.name), job.config
        if config.weights and folder.log.exists() and Path(config.weights).exists():
            folder.read_manifest().check_start()
        # A cluster's workers may have a file that this machine has not.
        if config.data in SHIPPED_DATA or not (folder.has_results() and Path(config.data).exists()):
            continue
        try:
            trained_on = folder.read_manifest().data_sha256
        except AcvaeError:
            continue  # the run itself will name any damage
        reading = Config(**{name: getattr(config, name) for name in DATA_SETTINGS})
        if not gives(reading, trained_on):
            files = " or ".join(config.files)
            raise AcvaeError(
                f"{files} has changed since {folder.path} was trained on it: "
                "restore the data, or choose another --out"
            )


def local_slots(workers: int | None, devices: list[str]) -> list[Slot]:
    """By default one per GPU, or without GPUs one per core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = workers or ((cores or 1) if devices == ["cpu"] else len(devices))

    def slot_on(own: str) -> Slot:
        def slot(job: Job, path: Path) -> None:
            chosen = own if job.config.device == "auto" else job.config.device
            run_in_process(replace(job, config=job.config.replace(device=chosen)), path)

        return slot

    return [slot_on(devices[number % len(devices)]) for number in range(count)]


def sweep(
    jobs: Sequence[Job], out: Path, slots: Sequence[Slot]
) -> Iterator[tuple[Job, str | None]]:
    """Each job as it ends, with why it failed, if it did."""
    waiting: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
    ended: queue.SimpleQueue[tuple[Job, str | None]] = queue.SimpleQueue()

    def serve(slot: Slot) -> None:
        while job := waiting.get():
            try:
                slot(job, out / job.name)
                ended.put((job, None))
            except Exception as error:  # whatever it is, it must cost only this run
                ended.put((job, str(error) if isinstance(error, AcvaeError) else repr(error)))

    slots = slots[: len(jobs)]
    for item in (*jobs, *[None] * len(slots)):
        waiting.put(item)
    for slot in slots:
        # Daemons, so that an interrupt ends the sweep at once; its processes follow.
        threading.Thread(target=serve, args=(slot,), daemon=True).start()
    for _ in jobs:
        yield ended.get()
