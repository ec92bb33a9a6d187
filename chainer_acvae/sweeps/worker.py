"""One run of a sweep, in a process of its own: if it dies, nothing else does."""

import contextlib
import dataclasses
import json
import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from chainer_acvae.core import AcvaeError, Config
from chainer_acvae.core.compat import cuda
from chainer_acvae.core.processes import start_module
from chainer_acvae.folders.single import train_and_draw
from chainer_acvae.sweeps.grid import Job
from chainer_acvae.training.environment import ACCELERATE_THREADS
from chainer_acvae.training.folder import AUDIT_FILES, TRIAL_RECORD, RunFolder
from chainer_acvae.training.loop import Observer, Record


def is_finished(job: Job, path: Path) -> bool:
    """Whether the folder holds all that the job would make."""
    if job.maps:
        return (path / TRIAL_RECORD).is_file()
    folder = RunFolder(path)
    try:
        config, last = folder.read_manifest().config, folder.read_log()[-1]
        drawn = all((path / name).exists() for name in AUDIT_FILES)
        if job.audit and not (drawn and folder.read_audit()):
            return False
    except (AcvaeError, OSError, KeyError):
        return False  # the run itself will name any damage
    complete = last["epoch"] == job.config.epochs and (path / "curves.png").exists()
    return complete and not config.differences(job.config)


def run_in_process(job: Job, path: Path, seconds: float = math.inf) -> None:
    """Start or resume the job. It pauses at the first epoch's end after `seconds`."""
    request = json.dumps([job.config.to_json(), job.audit, str(path), seconds, *job.maps])
    threads = str(job.config.threads)
    limits = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", ACCELERATE_THREADS), threads)
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start_module(__name__, [request], limits, text=True, **pipes) as child:
        assert child.stderr
        complaints = child.stderr.read().strip().splitlines()
        status = child.wait()
    if status < 0:
        raise AcvaeError(f"its process was killed by signal {-status}")
    if status:
        raise AcvaeError(complaints[-1] if complaints else f"its process exited with {status}")


class _Paused(Exception):
    pass


class _Timer(Observer):
    def __init__(self, seconds: float, epochs: int) -> None:
        self._deadline, self._epochs = time.monotonic() + seconds, epochs

    def epoch(self, record: Record) -> None:
        if time.monotonic() >= self._deadline and record["epoch"] < self._epochs:
            raise _Paused


def _work(config: Config, audit: bool, out: str, seconds: float, *maps: str) -> None:
    if config.device.isdecimal() and cuda.available:
        # For good, or each return to the default would make a context on GPU 0.
        with contextlib.suppress(cuda.cupy.cuda.runtime.CUDARuntimeError):  # the run names it
            cuda.cupy.cuda.Device(int(config.device)).use()
    if maps:
        from chainer_acvae.sweeps.trials import write_trial

        return write_trial(config, maps, Path(out))
    train_and_draw(out, dataclasses.asdict(config), True, _Timer(seconds, config.epochs))
    if audit:
        from chainer_acvae.folders.auditing import audit_run

        audit_run(out)


def _exit_with_parent() -> None:
    # On Windows a read that waits on standard input itself blocks SciPy's libraries from loading.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(pipe, 1)  # returns when the parent's end closes
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


if __name__ == "__main__":
    _exit_with_parent()
    settings, *rest = json.loads(sys.argv[1])
    try:
        with contextlib.suppress(_Paused):
            _work(Config.from_json(settings), *rest)
    except (AcvaeError, OSError) as error:
        sys.exit(" ".join(str(error).split()))
