"""How to prepare an exported model's inputs and read its outputs, as data and in words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from chainer_acvae.core import listed
from chainer_acvae.data import Column, Schema
from chainer_acvae.inference.alignment import LARGEST_LOG_SCALE
from chainer_acvae.inference.fitted import Fitted
from chainer_acvae.nn import MLP

SHOWN = 30
STEPS = {
    "Shift": "z -= g means.",
    "Whitening": "z = z matrices[k], where g[columns[k]] is 1.",
    "Quantiles": "each z[i] is interpolated from knots[i] to values[k, i], where g[columns[k]] is "
    "1. The first and last straight pieces go on beyond the knots.",
    "SiluCoupling": "[t, r] = [silu([silu([z[fixed], g, 1] W1), 1] W2), 1] W3, with silu(h) = "
    "h sigmoid(h); then z[moved] = z[moved] exp(tanh(r)) + t.",
    "Coupling": "[t, r] = tanh(tanh([z[fixed], g] W1) W2 + b2) W3 + b3; then "
    f"z[moved] = z[moved] exp({LARGEST_LOG_SCALE:g} tanh(r)) + t.",
}


def described(column: Column) -> dict[str, Any]:
    about: dict[str, Any] = {"name": column.name, "kind": column.kind}
    if column.categories:
        commonest = column.categories[int(column.fill)]
        return about | {"categories": column.categories, "if_missing": commonest}
    usual = column.fill * column.scale + column.mean
    return about | {"mean": column.mean, "scale": column.scale, "if_missing": usual}


def columns(schema: Schema) -> dict[str, Any]:
    return {
        "x": [described(column) for column in schema.stored_features],
        "image_shape": schema.image_shape,
        **({"signal_shape": schema.signal_shape} if schema.signal_shape else {}),
        "s": [described(column) for column in schema.stored_nuisances],
        "y": [described(schema.target)] if schema.target else [],
    }


def recipe(column: Column) -> str:
    name = listed([column.name])
    if column.kind == "categorical":
        return f"{name}, one-hot over {listed(column.categories, 12)}"
    if column.categories:
        return (
            f"{name}: 0 for {listed(column.categories[:1])}, 1 for {listed(column.categories[1:])}"
        )
    if not column.continuous:
        return f"{name}, as it is" if column.scale == 1 else f"{name} / {column.scale:g}"
    return f"({name} {'+' if column.mean < 0 else '-'} {abs(column.mean)!r}) / {column.scale!r}"


def noise_dtype(model: Fitted) -> str:
    return model.config.dtype if model.is_the_papers else "float64"


def instructions(model: Fitted, parts: list[str]) -> Iterator[str]:
    method, schema, latent = model.method, model.schema, model.config.latent
    nuisances = "; then ".join(map(recipe, schema.stored_nuisances))
    yield f"Every array is {model.config.dtype}, with a row for each sample."
    if model.config.dtype != "float64" and any(
        c.continuous for c in (*schema.features, *schema.nuisances)
    ):
        yield "Subtract and divide in float64, and only then round: large numbers lose digits."
    if "encoder" in parts or "decoder" in parts:
        width, features = method.layouts.x.features, schema.stored_features
        if schema.image_shape and len(schema.image_shape) > 2:
            yield f"x: an image of shape {schema.image_shape}, flattened, in 0..1 (bytes / 255)."
        elif schema.image_shape:
            yield f"x: {width} pixels, row by row, in 0..1 (bytes / 255)."
        elif schema.signal_shape:
            yield f"x: a signal of shape {schema.signal_shape}, scaled by channel, then flattened:"
            firsts = method.layouts.x.channels()[:, 0]
            for number, place in enumerate(firsts[:SHOWN]):
                yield f"  {recipe(replace(features[place], name=f'channel {number}'))}"
            if len(firsts) > SHOWN:
                yield f"  and {len(firsts) - SHOWN:,} more; the file's metadata has them all"
        else:
            yield f"x: {width} numbers, in this order:"
            yield from (f"  {recipe(column)}" for column in features[:SHOWN])
            if features[SHOWN:]:
                yield f"  and {len(features) - SHOWN:,} more; the file's metadata has them all"
    if "encoder" in parts:
        if model.encoding_takes_s:
            read = "[x, s]" if method.encoder_takes_s else "x"
            yield f"s: {nuisances}. The encoder reads {read}."
        if model.has_noise:
            yield f"noise: {latent} standard normal numbers, new for each row. Zeros leak more."
            yield "Keep the noise secret: draw it from a secure source, and with no seed."
        if model.has_noise and not model.is_the_papers:
            yield (
                "The noise is float64. Compute the code in float64 too, and round it once to "
                "float32, or its last bits will leak."
            )
        if model.alignment and (deviation := model.alignment.deviation):
            yield f"z = the encoder's first {latent} outputs + {float(deviation)!r} noise."
        elif model.has_noise:
            yield "The encoder gives [mean, ln_var]; the code is z = mean + exp(ln_var / 2) noise."
        else:
            yield "The encoder gives the code z."
    if "decoder" in parts:
        if model.decoding_takes_s:
            read = "[z, to]" if method.decoder_takes_s else "z"
            yield f"to: {nuisances}. The decoder reads {read}."
        yield "decoded: " + (
            "a logit for each pixel; its sigmoid is the pixel."
            if schema.image_shape
            else "Bernoulli logits, Gaussian means, their raw variances, then one-hot logits."
        )
    if "predictor" in parts and schema.target:
        form = "logits" if schema.target.categories else "[mean, raw variance]"
        yield f"predicted: {form} of {recipe(schema.target)}. The predictor reads z."
    others = [name for name in parts if not isinstance(method.nets[name], MLP)]
    if others != parts:
        yield "A perceptron's layer lN computes h W^T + b, with tanh after all but the last."
    if others:
        yield f"Only ONNX holds the graph of the {' or '.join(others)}, which is no such network."
    if model.alignment and model.alignment.steps and parts != ["predictor"]:
        yield "This model is aligned. With g = [s, 1], each step alignment/N changes z in turn:"
        yield from (f"  {kind}: {STEPS[kind]}" for kind in dict.fromkeys(model.alignment.kinds()))
        yield "The result is the code. Before the decoder, undo the steps with g = [to, 1]."
        yield "The metadata lists the steps' kinds. An ONNX graph has them built in."
