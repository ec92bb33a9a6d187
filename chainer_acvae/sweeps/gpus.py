"""Finds a sweep's GPUs in a process of its own.

A context lasts as long as its process, and in exclusive-process mode would lock the workers out.
"""

import json
import subprocess
import sys
from collections.abc import Callable

from chainer_acvae.core import AcvaeError, flag
from chainer_acvae.core.compat import cuda
from chainer_acvae.core.devices import gpu_problem, gpu_problems, unusable
from chainer_acvae.core.processes import start_module


def sweep_devices(choice: str, note: Callable[[str], object]) -> list[str]:
    """What "auto", "cpu" or a GPU's number stands for."""
    if choice == "cpu":
        return [choice]
    if cuda.available:
        with start_module(__name__, [choice], {}, stdout=subprocess.PIPE) as child:
            answer = child.communicate()[0]
        if child.returncode:
            raise AcvaeError(
                f"the process that tries the GPUs died; {flag('device', 'cpu')} does without"
            )
        problems = json.loads(answer.splitlines()[-1])
    else:
        problems = _problems(choice)
    for index, problem in problems.items():
        if problem and choice != "auto":
            raise AcvaeError(unusable(index, problem))
        if problem:
            note(unusable(index, problem))
    return [index for index, problem in problems.items() if not problem] or ["cpu"]


def _problems(choice: str) -> dict[str, str | None]:
    if choice == "auto":
        return {str(index): problem for index, problem in enumerate(gpu_problems())}
    return {choice: gpu_problem(int(choice))}


if __name__ == "__main__":
    print(json.dumps(_problems(sys.argv[1])))
