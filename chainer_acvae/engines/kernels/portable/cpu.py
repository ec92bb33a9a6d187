"""The portable kernels on a CPU."""

import math
import threading
from typing import Any

import numpy as np

from chainer_acvae.core import AcvaeError
from chainer_acvae.engines.kernels.portable import arrays, jobs
from chainer_acvae.engines.kernels.portable.memory import LINE
from chainer_acvae.engines.kernels.portable.team import Team


class _State:
    """Weights, bias and moments in the layout of `pieces`. Chainer holds views of them."""

    def __init__(self, inputs: int, outputs: int) -> None:
        shape = ((inputs // LINE + 1) * LINE, 3, jobs.row_length(outputs))
        room = np.zeros(math.prod(shape) + LINE, np.float32)
        start = -room.ctypes.data // 4 % LINE
        self.rows = room[start : start + math.prod(shape)].reshape(shape)
        self.inputs, self.outputs = inputs, outputs
        self.W = [self.rows[:inputs, plane, :outputs].T for plane in range(3)]
        self.b = [self.rows[inputs, plane, :outputs] for plane in range(3)]


class PortableKernels:
    engine = "portable"

    def __init__(self, threads: int) -> None:
        if not np.finfo("float32").smallest_normal * np.float32(0.5):
            raise AcvaeError(
                "--engine portable needs denormal numbers, and a library in this process has "
                "set the processor to flush them"
            )
        self._threads, self._local = threads, threading.local()
        self._states: dict[Any, _State] = {}

    @property
    def _team(self) -> Team:
        try:
            return self._local.team
        except AttributeError:
            self._local.team = Team(self._threads)
            return self._local.team

    def linear(self, x: np.ndarray, layer: Any, tanh: bool) -> np.ndarray:
        return self._forward(x, self._state(layer), tanh)

    def _forward(self, x: np.ndarray, state: _State, tanh: bool) -> np.ndarray:
        if x.shape[1] != state.inputs:
            raise ValueError(f"a layer of {state.inputs} inputs is given {x.shape[1]}")
        return self._team.do(jobs.forward, x, state.rows, state.outputs, tanh)

    def linear_backward(self, gradient: np.ndarray, layer: Any, tanh: Any) -> np.ndarray:
        state, x = self._state(layer), gradient if tanh is None else tanh
        return self._team.do(jobs.backward, x, gradient, state.rows, state.inputs, tanh is not None)

    def learn(self, x: np.ndarray, layer: Any, gradient: np.ndarray, step: Any) -> None:
        state = self._state(layer)
        for parameter, (_, m, v) in (layer.W, state.W), (layer.b, state.b):
            moments = parameter.update_rule.state
            if moments["m"] is not m or moments["v"] is not v:
                m[...], v[...] = moments["m"], moments["v"]
                moments.update(m=m, v=v)
        self._team.begin(jobs.learn, x, gradient, state.rows, step)

    def finish_learning(self) -> None:
        self._team.finish()

    def _state(self, layer: Any) -> _State:
        W, b, state = layer.W, layer.b, self._states.get(layer)
        if not (state and W.raw_array is state.W[0] and b.raw_array is state.b[0]):
            state = _State(*W.shape[::-1])
            state.W[0][...], state.b[0][...] = W.array, b.array
            W.array, b.array, self._states[layer] = state.W[0], state.b[0], state
        return state

    def dot(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        state = _State(*b.shape)
        state.W[0][...] = b.T
        return self._forward(a, state, False)

    matmul = dot

    def exp(self, x: np.ndarray) -> np.ndarray:
        return arrays.apply(arrays.EXP, x)

    def log(self, x: np.ndarray) -> np.ndarray:
        return arrays.apply(arrays.LOG, x)

    def sum(self, x: np.ndarray, axis: int, keepdims: bool = False) -> np.ndarray:
        """Over the first axis, or along a matrix's rows."""
        if axis:
            return arrays.column_sums(x.T).reshape((-1, 1) if keepdims else -1)
        total = arrays.column_sums(x.reshape(len(x), -1))
        return total.reshape((1,) * keepdims + x.shape[1:])

    def sigmoid_error(self, x: np.ndarray, logits: np.ndarray, scale: np.floating) -> np.ndarray:
        return arrays.sigmoid_error(x, logits, scale)[0]

    def log_softmax(self, logits: np.ndarray) -> np.ndarray:
        return arrays.log_softmax(logits)

    def step_size(self, optimizer: Any, real: type[np.floating]) -> np.floating:
        adam, t = optimizer.hyperparam, optimizer.t
        return real(adam.alpha * math.sqrt(1 - _power(adam.beta2, t)) / (1 - _power(adam.beta1, t)))


def _power(base: float, exponent: int) -> float:
    """By squaring, since `pow` is the platform's own."""
    result = 1.0
    while exponent:
        result, base, exponent = (
            result * base if exponent & 1 else result,
            base * base,
            exponent >> 1,
        )
    return result
