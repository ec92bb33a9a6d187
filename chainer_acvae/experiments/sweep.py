"""Runs a list of jobs, each in its own folder."""

import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from chainer_acvae.core import AcvaeError
from chainer_acvae.experiments.grid import Job
from chainer_acvae.experiments.worker import run_in_process

Slot: TypeAlias = Callable[[Job, Path], None]  # finishes one job at a time, or raises


def local_slots(workers: int | None, devices: list[str]) -> list[Slot]:
    """By default one per GPU, or without GPUs one per core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = workers or ((cores or 1) if devices == ["cpu"] else len(devices))

    def slot_on(own: str) -> Slot:
        def slot(job: Job, path: Path) -> None:
            chosen = own if job.config.device == "auto" else job.config.device
            run_in_process(Job(job.config.replace(device=chosen), job.audit), path)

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
