"""The encoder, decoder and predictor as one ONNX graph, or one of them alone."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from chainer_acvae.inference.export.checks import check_network
from chainer_acvae.inference.export.onnx_alignment import mapped
from chainer_acvae.inference.export.onnx_tracing import traced
from chainer_acvae.inference.export.preparation import noise_dtype
from chainer_acvae.inference.fitted import Fitted

OPSET, IR_VERSION = 13, 7  # of 2020, which every runtime reads


class Graph:
    def __init__(self, model: Fitted) -> None:
        self.model, self.dtype = model, np.dtype(model.config.dtype)
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.constants: list[Any] = []

    def _port(self, ports: list[Any], name: str, width: int) -> str:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        ports.append(helper.make_tensor_value_info(name, kind, ["rows", width]))
        return name

    def input(self, name: str, width: int) -> str:
        return self._port(self.inputs, name, width)

    def cast(self, value: str, dtype: str) -> str:
        return self.apply("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def output(self, name: str, value: str, width: int) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self._port(self.outputs, name, width)

    def constant(self, name: str, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, name))
        return name

    def apply(self, operation: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operation}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, inputs, [name], **attributes))
        return name

    def number(self, value: Any) -> str:
        """Indices stay whole; all else takes the graph's precision at this point."""
        array = np.asarray(value)
        array = array.astype("int64" if array.dtype.kind == "i" else self.dtype)
        return self.constant(f"constant_{len(self.constants)}", array)

    def halves(self, value: str) -> list[str]:
        names = [f"{value}_{side}" for side in ("left", "right")]
        self.nodes.append(helper.make_node("Split", [value], names, axis=1))
        return names

    def network(self, name: str, *inputs: str) -> str:
        """Its nodes are run by ONNX's own evaluator, and must give what the network gives."""
        first = len(self.nodes)
        output = traced(self, name, inputs)
        takes, gives = (
            [helper.make_empty_tensor_value_info(n) for n in each] for each in (inputs, [output])
        )
        alone = helper.make_graph(self.nodes[first:], name, takes, gives, self.constants)
        evaluator = ReferenceEvaluator(alone, opsets={"": OPSET})

        def evaluate(*rows: np.ndarray) -> Any:
            return evaluator.run(None, dict(zip(inputs, rows, strict=True)))[0]  # type: ignore[index]

        check_network(self.model.method, name, evaluate, "its ONNX graph")
        return output

    def encode(self) -> str:
        model, method, latent = self.model, self.model.method, self.model.config.latent
        x = self.input("x", method.layouts.x.features)
        s = [self.input("s", method.layouts.s.features)] if model.encoding_takes_s else []
        inputs = [x, *s] if method.encoder_takes_s else [x]
        z = mean = self.network("encoder", *inputs)
        ln_var = None
        if method.noise_draws:
            mean, ln_var = self.halves(mean)
        if model.has_noise:
            z = self._sampled(mean, ln_var, s)
        self.output("z", z, latent)
        if ln_var and not model.alignment:  # they would give away what the noise hides
            self.output("mean", mean, latent)
            self.output("ln_var", ln_var, latent)
        return z

    def _sampled(self, mean: str, ln_var: str | None, s: list[str]) -> str:
        """As `Fitted.released_codes` makes them."""
        model, precision = self.model, noise_dtype(self.model)
        self.dtype = np.dtype(precision)
        if model.alignment and model.alignment.deviation:
            deviation = self.number(model.alignment.deviation)
        else:
            assert ln_var, "the noise is the encoder's own"
            half = self.apply("Mul", self.cast(ln_var, precision), self.number(0.5))
            deviation = self.apply("Exp", half)
        noise = self.apply("Mul", deviation, self.input("noise", model.config.latent))
        z = self.apply("Add", self.cast(mean, precision), noise)
        if model.alignment and model.alignment.steps:
            z = mapped(self, model.alignment.steps, z, self.cast(s[0], precision), inverse=False)
        self.dtype = np.dtype(model.config.dtype)
        if model.is_the_papers:
            return z
        return self.cast(self.cast(z, "float32"), model.config.dtype)

    def decode(self, z: str) -> None:
        model, method = self.model, self.model.method
        to = [self.input("to", method.layouts.s.features)] if model.decoding_takes_s else []
        if model.alignment and model.alignment.steps:
            z = mapped(self, model.alignment.steps, z, to[0], inverse=True)
        inputs = [z, *to] if method.decoder_takes_s else [z]
        decoded = self.network("decoder", *inputs)
        self.output("decoded", decoded, method.layouts.x.outputs)


def serialised(model: Fitted, parts: list[str], metadata: dict[str, str]) -> bytes:
    graph, method = Graph(model), model.method
    z = graph.encode() if "encoder" in parts else graph.input("z", model.config.latent)
    if "decoder" in parts:
        graph.decode(z)
    if "predictor" in parts:
        graph.output("predicted", graph.network("predictor", z), method.layouts.y.outputs)
    content = helper.make_model(
        helper.make_graph(graph.nodes, "acvae", graph.inputs, graph.outputs, graph.constants),
        producer_name="chainer-acvae",
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    helper.set_model_props(content, metadata)
    onnx.checker.check_model(content, full_check=True)
    return content.SerializeToString()
