"""The encoder, decoder and predictor as one ONNX graph, or one of them alone."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from chainer_acvae.inference.fitted import Fitted

OPSET, IR_VERSION = 13, 7  # of 2020, which every runtime reads


class Graph:
    def __init__(self, model: Fitted) -> None:
        self.model, self.weights = model, model.method.networks.weights()
        self.dtype = np.dtype(model.config.dtype)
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

    def network(self, name: str, *inputs: str) -> str:
        h = self.apply("Concat", *inputs, axis=1) if inputs[1:] else inputs[0]
        for number in range(1, self.model.method.nets[name].depth + 1):
            keys = (f"{name}/l{number}/{kind}" for kind in "Wb")
            layer = [self.constant(key, self.weights[key]) for key in keys]
            h = self.apply("Gemm", self.apply("Tanh", h) if number > 1 else h, *layer, transB=1)
        return h

    def encode(self) -> str:
        method, latent = self.model.method, self.model.config.latent
        seen = [self.input("x", method.layouts.x.features)]
        if method.encoder_takes_s:
            seen.append(self.input("s", method.layouts.s.features))
        z = self.network("encoder", *seen)
        if method.noise_draws:
            self.nodes.append(helper.make_node("Split", [z], ["left", "right"], axis=1))
            half = self.constant("half", np.array(0.5, self.dtype))
            deviation = self.apply("Exp", self.apply("Mul", "right", half))
            z = self.apply("Add", "left", self.apply("Mul", deviation, self.input("noise", latent)))
        self.output("z", z, latent)
        if method.noise_draws:
            self.output("mean", "left", latent)
            self.output("ln_var", "right", latent)
        return z


def serialised(model: Fitted, parts: list[str], metadata: dict[str, str]) -> bytes:
    graph, method = Graph(model), model.method
    z = graph.encode() if "encoder" in parts else graph.input("z", model.config.latent)
    if "decoder" in parts:
        given = [graph.input("to", method.layouts.s.features)] if method.decoder_takes_s else []
        graph.output("decoded", graph.network("decoder", z, *given), method.layouts.x.outputs)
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
