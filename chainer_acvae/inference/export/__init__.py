"""A trained model in formats that other languages read."""

import json
from pathlib import Path
from typing import Any

import safetensors.numpy

from chainer_acvae.core import AcvaeError, __version__, storage
from chainer_acvae.inference import alignment
from chainer_acvae.inference.export import checks, preparation
from chainer_acvae.inference.fitted import Fitted

FORMAT, VERSION, ALIGNED_VERSION, LATER_STEPS_VERSION = "acvae-export", 1, 2, 3
NETWORKS_VERSION = 4  # of other networks than perceptrons
PARTS = ("encoder", "decoder", "predictor")


def write(model: Fitted, path: Path, part: str | None = None) -> list[str]:
    """Gives the instructions for the model's use, which the file holds too."""
    suffix = path.suffix.lower()
    if suffix not in (".safetensors", ".onnx"):
        raise AcvaeError(f"the output's name must end in .safetensors or .onnx, unlike {path}")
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
    about["settings"] = {key: settings[key] for key in ("method", "cond", "latent", "dtype")}
    if model.alignment:
        version = LATER_STEPS_VERSION if model.alignment.has_later_steps else ALIGNED_VERSION
        about |= {"version": version, "alignment": model.alignment.kinds()}
    if model.config.network != "mlp":
        about["version"], about["settings"]["network"] = NETWORKS_VERSION, settings["network"]
    metadata = {"acvae": json.dumps(about)}
    if suffix == ".onnx":
        try:
            from chainer_acvae.inference.export import onnx_graph
        except ModuleNotFoundError as error:
            raise AcvaeError("writing ONNX needs a package: pip install onnx") from error
        content = onnx_graph.serialised(model, parts, metadata)
    else:
        wanted = (f"{part}/", *[alignment.PREFIX] * (part != "predictor")) if part else ""
        kept = {name: a.copy() for name, a in model.weights().items() if name.startswith(wanted)}
        content = safetensors.numpy.save(kept, metadata)
        checks.check_perceptrons(model.method, parts, safetensors.numpy.load(content))
    storage.write_atomically(path, content)
    return instructions
