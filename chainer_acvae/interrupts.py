"""Ctrl-C stops the program with one line, whenever it comes. This imports nothing slow."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

MESSAGE = "interrupted; no finished file is lost"
RETRY_SECONDS = 0.02


@contextlib.contextmanager
def never_lost() -> Iterator[None]:
    """Python drops an exception that is raised in a finaliser or a callback. Raise it again."""
    previous, retries = sys.unraisablehook, []

    def hook(unraisable: Any) -> None:
        if not isinstance(unraisable.exc_value, KeyboardInterrupt):
            return previous(unraisable)
        # From another thread and later, or it would be dropped here too.
        retries.append(threading.Timer(RETRY_SECONDS, _thread.interrupt_main))
        retries[-1].start()

    if threading.current_thread() is not threading.main_thread():  # which alone is interrupted
        yield
        return
    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous
        for retry in retries:
            retry.join()


def one_line_if_uncaught(expected: BaseException, message: str) -> None:
    previous = sys.excepthook

    def hook(kind: Any, error: BaseException, traceback: Any) -> None:
        if error is not expected:
            return previous(kind, error, traceback)
        print("error:", message, file=sys.stderr)

    sys.excepthook = hook


@contextlib.contextmanager
def held_back() -> Iterator[None]:
    """For libraries that report themselves broken if Ctrl-C finds them loading or writing."""
    ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    held = []
    signal.signal(signal.SIGINT, lambda *_: held.append(KeyboardInterrupt()))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if held:
        one_line_if_uncaught(held[0], MESSAGE)
        raise held[0]
