"""Starts Python again, on this copy of the package, whether it is installed or not."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def start_module(
    module: str, arguments: list[str], variables: dict[str, str], **options: Any
) -> subprocess.Popen:
    search = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | variables | {"PYTHONPATH": os.pathsep.join(search)}
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, env=environment, **options)
