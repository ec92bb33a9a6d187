"""Pictures, drawn without pyplot so that they need no screen and touch no global state."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from chainer_acvae.core import AcvaeError
from chainer_acvae.core.storage import write_atomically

FORMATS = (".png", ".pdf", ".svg")


def save(figure: Figure, path: Path) -> Path:
    if path.suffix.lower() not in FORMATS:
        raise AcvaeError(f"a picture's name must end in {', '.join(FORMATS)}, unlike {path}")
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:].lower(), dpi=120)
    write_atomically(path, buffer.getbuffer())
    return path


def plain(text: object) -> str:
    """A user's text, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")
