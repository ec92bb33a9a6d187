"""Puts the official Chainer release, unmodified, inside the package when it is built.

Chainer cannot be an ordinary dependency: it has only a source release, whose setup.py needs
a setuptools older than the one that installers give it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

RELEASE = "7.8.1"
SHA256 = "179f06176f8d7a42385bc7811956db04e68213cfe30f5081491b9e2b6ff70de8"
DIST_INFO = f"chainer-{RELEASE}.dist-info"  # holds Chainer's licence
ELSEWHERE = ("PIP_PREFIX", "PIP_ROOT")  # where the user wants the package, not this step's files


class FetchChainer(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        vendor = Path(self.root, "chainer_acvae", "_vendor")
        if (vendor / DIST_INFO).is_dir():
            return
        with tempfile.TemporaryDirectory() as scratch:
            requirement, target = Path(scratch, "chainer.txt"), Path(scratch, "chainer")
            requirement.write_text(f"chainer=={RELEASE} --hash=sha256:{SHA256}\n")
            pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
            options = ["--no-user", "--target", str(target), "-r", str(requirement)]
            variables = {k: v for k, v in os.environ.items() if k not in ELSEWHERE}
            subprocess.run(pip + options, check=True, env=variables)
            for name in ("chainer", "chainerx", DIST_INFO):  # the marker of completeness last
                shutil.copytree(target / name, vendor / name, dirs_exist_ok=True)
