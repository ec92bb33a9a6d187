"""A trained model in formats that other languages read."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from chainer_acvae.core import AcvaeError, __version__, chainer, storage
from chainer_acvae.inference import alignment
from chainer_acvae.inference.export import checks, preparation
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.inference.given_weights import links_of

FORMAT, VERSION = "acvae-export", 5
PARTS = ("encoder", "decoder", "predictor")


def write(model: Fitted, path: Path, part: str | None = None) -> list[str]:
    """Gives the instructions for the model's use, which the file holds too."""
    suffix = path.suffix.lower()
    if suffix not in (".safetensors", ".onnx", ".npz"):
        raise AcvaeError(f"the output must end in .safetensors, .onnx or .npz, unlike {path}")
    if part:
        model.require(part)
    parts = [part] if part else [name for name in PARTS if name in model.method.nets]
    instructions = list(preparation.instructions(model, parts))
    about: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "written_by": f"chainer-acvae {__version__}",
    }
    about |= {"instructions": instructions, "columns": preparation.columns(model.schema)}
    settings = model.config.to_json()
    about["settings"] = {
        key: settings[key] for key in ("method", "cond", "latent", "dtype", "network")
    }
    if model.alignment:
        about["alignment"] = model.alignment.kinds()
    metadata = {"acvae": json.dumps(about)}
    if suffix == ".onnx":
        try:
            from chainer_acvae.inference.export import onnx_graph
        except ModuleNotFoundError as error:
            raise AcvaeError("writing ONNX needs a package: pip install onnx") from error
        content = onnx_graph.serialised(model, parts, metadata)
    else:
        wanted: tuple[str, ...] = (f"{part}/" if part else "",)
        if part != "predictor":
            wanted += (alignment.PREFIX,)
        kept = {name: a.copy() for name, a in model.weights().items() if name.startswith(wanted)}
        if suffix == ".npz":
            content = _for_chainer(model, kept, metadata)
        else:
            content = safetensors.numpy.save(kept, metadata)
            kept = safetensors.numpy.load(content)
        checks.check_perceptrons(model.method, parts, kept)
    storage.write_atomically(path, content)
    return instructions


def _for_chainer(model: Fitted, kept: dict[str, np.ndarray], metadata: dict[str, str]) -> bytes:
    """As save_npz would write a Chain of the networks, in which the user's own are unwrapped."""
    arrays = {name: a for name, a in kept.items() if name.startswith(alignment.PREFIX)}
    for name, link in links_of(model.method).items():
        if any(key.startswith(f"{name}/") for key in kept):
            chainer.serializers.DictionarySerializer(arrays, f"{name}/").save(link)
    file = io.BytesIO()
    chainer.serializers.save_npz(file, arrays | metadata)
    return file.getvalue()
