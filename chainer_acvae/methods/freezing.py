"""`disable_update()` in a link's `__init__`. Chainer ignores it, as no optimiser exists yet."""

import contextlib
import cProfile
import sys
from collections.abc import Iterator
from types import FrameType

from chainer_acvae.core import chainer

SWITCHES = {
    chainer.Link.disable_update.__code__: False,
    chainer.Link.enable_update.__code__: True,
}


@contextlib.contextmanager
def freezing_in_time() -> Iterator[None]:
    """Calls that come too early take effect at the end, when there are optimisers.

    They leave no trace, so they are overheard as by a profiler. Chainer stays as it is.
    """
    switched: list[tuple[chainer.Parameter, bool]] = []

    def overhear(frame: FrameType, event: str, argument: object) -> None:
        if event == "call" and frame.f_code in SWITCHES:
            for parameter in frame.f_locals["self"].params():
                switched.append((parameter, SWITCHES[frame.f_code]))

    profiler = sys.getprofile()
    sys.setprofile(overhear)
    try:
        yield
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
        if isinstance(profiler, cProfile.Profile):
            profiler.enable()
    for parameter, learns in switched:
        if parameter.update_rule:
            parameter.update_rule.enabled = learns
