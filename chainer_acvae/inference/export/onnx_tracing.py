"""A network as ONNX nodes, from the functions that Chainer applies when it runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_acvae.core import AcvaeError, chainer
from chainer_acvae.inference.export import onnx_float64
from chainer_acvae.nn import using_engine

ROWS = 2  # the graph is checked on another number, in case a network depends on it
SAME = {name: name for name in ("Tanh", "Sigmoid", "Exp", "Neg", "Add", "Sub", "Mul", "Div")}
SAME |= {"ReLU": "Relu", "Identity": "Identity"}
BY_CONSTANT = {"AddConstant": "Add", "MulConstant": "Mul"}


class _Recorder(chainer.FunctionHook):
    def __init__(self) -> None:
        self.calls: list[tuple[Any, tuple[np.ndarray, ...]]] = []

    def forward_preprocess(self, function: Any, in_data: tuple[np.ndarray, ...]) -> None:
        self.calls.append((function, in_data))


def traced(graph: Any, name: str, inputs: Sequence[str]) -> str:
    """Adds a network's nodes to the graph, and gives the name of its output."""
    method = graph.model.method
    network = method.nets[name]
    variables = [chainer.Variable(rows[:ROWS]) for rows in method.fixed_inputs(name)]
    with using_engine(None), chainer.using_config("train", False), chainer.force_backprop_mode():
        with _Recorder() as recorder:
            output = network(*variables)
    values = {variable.node: value for variable, value in zip(variables, inputs, strict=True)}
    weights = {param.node: name + path for path, param in network.namedparams()}

    def value_of(node: Any, array: np.ndarray) -> str:
        if node not in values:
            is_weight = node in weights
            values[node] = (
                graph.constant(weights[node], array) if is_weight else graph.number(array)
            )
        return values[node]

    for function, arrays in recorder.calls:
        if not any(results := [reference() for reference in function.outputs]):
            continue  # nothing reads them
        if not (translate := _translation(kind := type(function).__name__)):
            raise AcvaeError(
                f"the {name} uses Chainer's {kind}, for which this export has no ONNX; "
                "a .safetensors file can hold its weights"
            )
        given = map(value_of, function.inputs, arrays)
        values[results[0]] = translate(graph, function, results[0].shape, *given)
    return values[output.node]


def _translation(kind: str) -> Callable[..., str] | None:
    if kind in SAME:
        return lambda graph, f, shape, *inputs: graph.apply(SAME[kind], *inputs)
    if kind in BY_CONSTANT:
        return lambda graph, f, shape, x: graph.apply(
            BY_CONSTANT[kind], x, graph.number(np.asarray(f.value, float))
        )
    return OTHERS.get(kind)


def _each_axis(function: Any, names: tuple[str, str, str], axes: int) -> list[int]:
    """Chainer's N-dimensional functions have one attribute, and its 2-D ones have two."""
    both, first, second = names
    if hasattr(function, first):
        return [getattr(function, first), getattr(function, second)]
    return np.broadcast_to(getattr(function, both), axes).tolist()


def _window(function: Any, axes: int) -> dict[str, list[int]]:
    strides = _each_axis(function, ("stride", "sy", "sx"), axes)
    return {"strides": strides, "pads": 2 * _each_axis(function, ("pad", "ph", "pw"), axes)}


def _convolution(graph: Any, f: Any, shape: tuple[int, ...], *inputs: str) -> str:
    dilations = _each_axis(f, ("dilate", "dy", "dx"), len(shape) - 2)
    settings = {"dilations": dilations, "group": f.groups, **_window(f, len(shape) - 2)}
    if graph.dtype == np.float64:
        return onnx_float64.convolution(graph, "Conv", f, shape, inputs, **settings)
    return graph.apply("Conv", *inputs, **settings)


def _deconvolution(graph: Any, f: Any, shape: tuple[int, ...], *inputs: str) -> str:
    dilations = _each_axis(f, ("dilate", "dy", "dx"), len(shape) - 2)
    window = _window(f, len(shape) - 2)
    lengths, kernel = (np.array(node.shape[2:]) for node in f.inputs[:2])
    reach = (lengths - 1) * window["strides"] + (kernel - 1) * dilations + 1
    extra = np.array(shape[2:]) - reach + 2 * np.array(window["pads"][: len(kernel)])
    settings = {"dilations": dilations, "group": f.groups, "output_padding": extra.tolist()}
    if graph.dtype == np.float64:
        return onnx_float64.convolution(
            graph, "ConvTranspose", f, shape, inputs, **settings, **window
        )
    return graph.apply("ConvTranspose", *inputs, **settings, **window)


def _pooling(graph: Any, f: Any, shape: tuple[int, ...], x: str) -> str:
    kernel = _each_axis(f, ("ksize", "kh", "kw"), len(shape) - 2)
    window = _window(f, len(shape) - 2)
    if type(f).__name__.startswith("Max"):
        return graph.apply("MaxPool", x, kernel_shape=kernel, ceil_mode=int(f.cover_all), **window)
    padded = int(getattr(f, "pad_value", 0) == 0)
    if graph.dtype == np.float64:
        return onnx_float64.average_pooling(
            graph, f, shape, x, kernel, count_include_pad=padded, **window
        )
    return graph.apply("AveragePool", x, kernel_shape=kernel, count_include_pad=padded, **window)


def _rectifier(graph: Any, operation: str, x: str, alpha: float) -> str:
    if graph.dtype == np.float64:
        return onnx_float64.rectifier(graph, operation, x, alpha)
    return graph.apply(operation, x, alpha=alpha)


def _reduction(graph: Any, f: Any, shape: tuple[int, ...], x: str) -> str:
    kind, axes = type(f).__name__, list(f.axis or range(len(f.inputs[0].shape)))
    if kind == "Sum":
        return graph.apply("ReduceSum", x, graph.number(axes), keepdims=int(f.keepdims))
    return graph.apply(f"Reduce{kind}", x, axes=axes, keepdims=int(f.keepdims))


def _reshape(graph: Any, f: Any, shape: tuple[int, ...], x: str) -> str:
    return graph.apply("Reshape", x, graph.number([-1, *shape[1:]]))


def _transpose(graph: Any, f: Any, shape: tuple[int, ...], x: str) -> str:
    order = f.axes or reversed(range(len(shape)))
    return graph.apply("Transpose", x, perm=[axis % len(shape) for axis in order])


def _linear(graph: Any, f: Any, shape: tuple[int, ...], *inputs: str) -> str:
    return graph.apply("Gemm", *inputs, transB=1)


def _concat(graph: Any, f: Any, shape: tuple[int, ...], *inputs: str) -> str:
    return graph.apply("Concat", *inputs, axis=f.axis)


def _normalisation(graph: Any, f: Any, shape: tuple[int, ...], *inputs: str) -> str:
    """With any other momentum, ONNX's own evaluator mixes in the statistics of the batch."""
    return graph.apply("BatchNormalization", *inputs, epsilon=float(f.eps), momentum=1.0)


OTHERS: dict[str, Callable[..., str]] = {
    "LinearFunction": _linear,
    "Concat": _concat,
    "LeakyReLU": lambda graph, f, shape, x: _rectifier(graph, "LeakyRelu", x, float(f.slope)),
    "ELU": lambda graph, f, shape, x: _rectifier(graph, "Elu", x, float(f.alpha)),
    "FixedBatchNormalization": _normalisation,
    "BroadcastTo": lambda graph, f, shape, x: graph.apply(
        "Expand", x, graph.number([1, *shape[1:]])
    ),
    "Transpose": _transpose,
    **dict.fromkeys(("Reshape", "ExpandDims", "Squeeze"), _reshape),
    **dict.fromkeys(("Mean", "Sum", "Max"), _reduction),
    **dict.fromkeys(("ConvolutionND", "Convolution2DFunction"), _convolution),
    **dict.fromkeys(("DeconvolutionND", "Deconvolution2DFunction"), _deconvolution),
    **dict.fromkeys(("MaxPoolingND", "AveragePoolingND", "AveragePooling2D"), _pooling),
}
