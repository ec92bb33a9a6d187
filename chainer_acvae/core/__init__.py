"""Settings, errors, devices, random streams and files: what every other folder needs."""

from chainer_acvae.core.arrays import Array, array_module, halves, side_by_side, to_host
from chainer_acvae.core.compat import F, L, chainer
from chainer_acvae.core.config import (
    ABOUT,
    FOR_TABLE_FILES,
    LISTS,
    READING,
    SETTINGS,
    SHIPPED_DATA,
    WEIGHTS,
    Config,
)
from chainer_acvae.core.errors import AcvaeError, refusing
from chainer_acvae.core.notes import (
    Notice,
    Progress,
    ambiguity,
    counted,
    flag,
    in_python,
    items,
    leave_out,
    listed,
    quoted,
    refuse_ambiguous,
    suggestion,
    warn_of,
    warning,
    worded,
)
from chainer_acvae.core.streams import stream

__version__ = "0.1.0"
