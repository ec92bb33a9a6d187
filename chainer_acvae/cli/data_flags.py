"""The flags of `acvae train` that say what to train on. One that is not given must be None."""

from typing import Any


def add_data_flags(group: Any) -> None:
    group.add_argument("--data", help="mnist (default)")
