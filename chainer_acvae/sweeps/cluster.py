"""Sweeps on a Dask cluster. Run folders travel with their tasks, so no disk is shared."""

import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

from chainer_acvae.core import AcvaeError, flag, refusing
from chainer_acvae.core.storage import write_atomically
from chainer_acvae.sweeps.gpus import sweep_devices
from chainer_acvae.sweeps.grid import Job
from chainer_acvae.sweeps.sweep import Slot, local_slots
from chainer_acvae.sweeps.worker import is_finished, run_in_process
from chainer_acvae.training.folder import RunFolder

Files: TypeAlias = dict[str, bytes]

# A run comes home this often, which bounds the work that a lost worker or client costs.
LEG_SECONDS = 300.0
CONNECT_SECONDS = 10
MAX_IN_FLIGHT = 256


def check_workers(workers: int | None) -> None:
    if workers is not None and workers < 1:
        raise AcvaeError(f"{flag('workers')} must be 1 or more, not {workers}")


def slots_for(
    scheduler: str | None, workers: int | None, device: str, note: Callable[[str], None]
) -> contextlib.AbstractContextManager[list[Slot]]:
    """On the cluster if there is one, and otherwise here."""
    if scheduler:
        return cluster_slots(scheduler, workers)
    if (devices := sweep_devices(device, note)) != ["cpu"]:
        note(f"Using GPU {', '.join(devices)}.")
    return contextlib.nullcontext(local_slots(workers, devices))


@contextlib.contextmanager
def cluster_slots(address: str, workers: int | None) -> Iterator[list[Slot]]:
    try:
        from distributed import Client
    except ImportError:
        raise AcvaeError(f"{flag('scheduler')} needs Dask: install the dask extra") from None
    with refusing(f"cannot reach a Dask scheduler at {address}", OSError, ValueError):
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # failures are reported per run

    def slot(job: Job, path: Path) -> None:
        with RunFolder(path).locked():
            finished = False
            while not finished:
                leg = client.submit(_run_leg, job, _pack(path), LEG_SECONDS, pure=False)
                files, finished, failure = leg.result()
                _unpack(files, path)
                if failure:
                    raise AcvaeError(failure)

    with client:
        # The scheduler queues what its workers cannot take yet.
        yield [slot] * (workers or MAX_IN_FLIGHT)


def _run_leg(job: Job, files: Files, seconds: float) -> tuple[Files, bool, str | None]:
    """On a worker. Even a failed run hands back its finished epochs."""
    with tempfile.TemporaryDirectory(prefix="acvae-") as scratch:
        path, failure = Path(scratch), None
        _unpack(files, path)
        try:
            run_in_process(job, path, seconds)
        except AcvaeError as error:
            failure = str(error).replace(scratch, job.name)
        return _pack(path), is_finished(job, path), failure


def _pack(path: Path) -> Files:
    """In the order in which a run writes them, so that a broken transfer can be resumed."""
    folder = RunFolder(path)
    rank = {folder.config: 0, folder.snapshot: 1, folder.model: 2, folder.metrics: 3, folder.log: 4}
    files = [file for file in path.iterdir() if file.is_file() and not file.name.startswith(".")]
    return {file.name: file.read_bytes() for file in sorted(files, key=lambda f: rank.get(f, 5))}


def _unpack(files: Files, path: Path) -> None:
    for name, content in files.items():
        write_atomically(path / Path(name).name, content)
