"""The engine, NumPy and the C port give the test vectors. A port that leaves out a rule fails."""

import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest

from chainer_acvae.core import L, chainer, stream, to_host
from chainer_acvae.engines.kernels.portable.arrays import power
from parity.recording.bits import TABLES
from tests.portable.c_port import build

F32 = np.float32
LINES = (TABLES / "vectors.txt").read_text().splitlines()


def numbers(words):
    return [int(word, 16) for word in words]


EXPECTED = {
    call: numbers(results.split())
    for call, results in (line.split(" = ") for line in LINES if line and line[0] != "#")
}


def calls(*names):
    found = {call: results for call, results in EXPECTED.items() if call.split()[0] in names}
    assert {call.split()[0] for call in found} == set(names)
    return found


def bits(*arrays):
    return [u for array in arrays for u in np.ravel(to_host(array)).view("u4").tolist()]


class Engine:
    """Each kind of vector, put to the kernels. A matrix is one value, spread over many lanes."""

    def __init__(self, kernels, place):
        self.kernels, self.place = kernels, place

    def __call__(self, call):
        name, *words = call.split()
        return getattr(self, name)(np.array(numbers(words), "u4").view(F32))

    def layer(self, W, b):
        return L.Linear(*W.shape[::-1], initialW=W, initial_bias=F32(b)).to_device(self.place)

    def row(self, x):
        return self.place.send(np.ascontiguousarray(x[None]))

    def exp(self, x):
        return bits(self.kernels.exp(self.row(x)))

    def log(self, x):
        return bits(self.kernels.log(self.row(x)))

    def sum(self, x):
        return bits(self.kernels.sum(self.row(x), axis=1))

    def softmax(self, x):
        return bits(self.kernels.exp(self.kernels.log_softmax(self.row(x))))

    def tanh(self, x):
        return bits(self.kernels.linear(self.row(F32([0])), self.layer(F32([[0]]), x), True))

    def dot(self, x):
        """Forward, with a bias of -0, which would let a product of -0 through; and backward."""
        found = set()
        for zeros in 0, 40:  # many zeros and outputs take the sparse path
            a, b = (np.pad(each, (zeros, 0)) for each in (x[::2], x[1::2]))
            W = np.tile(b, (130, 1))
            found |= {*bits(self.kernels.linear(self.row(a), self.layer(W, -0.0), False))}
            found |= {*bits(self.kernels.linear_backward(self.row(a), self.layer(W.T, 0), None))}
        return sorted(found)

    def adam(self, x):
        size, g, w, m, v = x
        layer = self.layer(F32([[w]]), w)
        chainer.optimizers.Adam().setup(layer)
        for each in layer.W, layer.b:
            state = {"m": np.full(each.shape, m), "v": np.full(each.shape, v)}
            each.update_rule._state = {key: self.place.send(a) for key, a in state.items()}
        step = self.place.send(np.array(size))[()], *F32([1 - 0.9, 1 - 0.999, 1e-8])
        self.kernels.learn(self.row(F32([1])), layer, self.row(F32([g])), step)
        weight, bias = (
            bits(each.array, *map(each.update_rule.state.get, "mv")) for each in (layer.W, layer.b)
        )
        assert weight == bias
        return weight

    def size(self, t):
        optimizer = chainer.optimizers.Adam()
        optimizer.t = int(t.view("u4")[0])
        return bits(self.kernels.step_size(optimizer, F32))


@pytest.mark.parametrize("name", ["sum", "dot", "exp", "tanh", "log", "softmax", "size", "adam"])
def test_the_engine(kernels, place, name):
    assert {call: Engine(kernels, place)(call) for call in calls(name)} == calls(name)


def test_the_engines_power():
    for call, (expected,) in calls("power").items():
        x, t = numbers(call.split()[1:])
        assert power(np.uint64(x).view("f8"), t) == np.uint64(expected).view("f8")


def test_the_purposes():
    for call, expected in calls("crc32").items():
        assert [zlib.crc32(call.split()[1].encode())] == expected


def test_numpys_streams():
    for call, expected in calls("stream", "next64", "normal", "permutation").items():
        name, seed, purpose, epoch, *count = call.split()
        rng, n = stream(int(seed, 16), purpose, int(epoch, 16)), sum(numbers(count))
        if name == "stream":
            state = rng.bit_generator.state["state"]
            found = [*divmod(state["state"], 2**64), *divmod(state["inc"], 2**64)]
        elif name == "next64":
            found = rng.bit_generator.random_raw(3).tolist()
        elif name == "normal":
            found = bits(F32(rng.standard_normal(n + 1)[n]))
        else:
            found = rng.permutation(n)[:10].tolist()
        assert found == expected, call


def failed(folder, mistake=None):
    """The kinds of vector that the C port gets wrong."""
    port = build(folder, mistake, Path(__file__).with_name("vectors.c"), flags=["-O0"])
    options = {"capture_output": True, "text": True, "check": True}
    lines = subprocess.run([port, TABLES], input="\n".join(EXPECTED), **options).stdout.splitlines()
    answers = zip(EXPECTED.items(), lines, strict=True)
    return {call.split()[0] for (call, wanted), line in answers if numbers(line.split()) != wanted}


def test_the_c_port(tmp_path):
    assert not failed(tmp_path)


FUSED = "fmaf(row[i][k], band[k][j], t[i][j])"
# The kind of vector that must catch it, a piece of the source, and what replaces that.
MISTAKES = {
    "a sum from -0": ("sum", "float total = 0;", "float total = -0.0f;"),
    "a sum in binary64": ("sum", "float total = 0;", "double total = 0;"),
    "a sum backwards": ("sum", "total += x[j * stride]", "total += x[(count - 1 - j) * stride]"),
    "no + 0": ("dot", "t[i][j] + 0;", "t[i][j];"),
    "no fma": ("dot", FUSED, "row[i][k] * band[k][j] + t[i][j]"),
    "fma in binary64": ("dot", FUSED, "(double)row[i][k] * band[k][j] + t[i][j]"),
    "no denormals": ("dot", "t[i][j] + 0;", "fabsf(t[i][j]) < FLT_MIN ? 0 : t[i][j];"),
    "no lower cut-off": ("exp", "x < -87 ? 0 : ", ""),
    "no upper cut-off": ("exp", "x > 88 ? INFINITY : ", ""),
    "a cut-off that includes -87": ("exp", "x < -87", "x <= -87"),
    "the library's exp": ("exp", "fmaf(r.s, r.p, r.s);", "expf(x);"),
    "no limit in tanh": ("tanh", "fabsf(x) < 10 ? fabsf(x) : 10", "fabsf(x)"),
    "tanh keeps -0": ("tanh", "x < 0 ? 0 - t : t", "copysignf(t, x)"),
    "the library's tanh": ("tanh", "x < 0 ? 0 - t : t", "tanhf(x + 0)"),
    "log never halves": ("log", "f > F(1.4142135623730951)", "0"),
    "the library's log": ("log", "fmaf(e, H, fmaf(e, L, fmaf(s, r - g, g)))", "logf(x)"),
    "no maximum": ("softmax", "max = row[j] > max ? row[j] : max", "max = 0"),
    "softmax divides": ("softmax", "exp32((row[j] - max) - log_sum)", "p[j] / exp32(log_sum)"),
    "the library's pow": ("power", "double p = 1;", "double p = 1; return pow(x, t);"),
    "a size in binary32": ("size", "1 - power(0.999, t)", "1 - power(0.999f, t)"),
    "no threshold for g": ("adam", "zero_below(0x1p-55f,", "zero_below(0,"),
    "no threshold for m": ("adam", "m[j] = zero_below(0x1p-100f,", "m[j] = zero_below(0,"),
    "no threshold for v": ("adam", "v[j] = zero_below(0x1p-100f,", "v[j] = zero_below(0,"),
    "thresholds that include": ("adam", "fabsf(x) < least", "fabsf(x) <= least"),
    "thresholds keep the sign": ("adam", "least ? 0 : x", "least ? 0 * x : x"),
    "m is not fused": ("adam", "fmaf(F(1 - 0.9), g - m[j], m[j])", "0.1f * (g - m[j]) + m[j]"),
    "v is not fused": ("adam", "fmaf(F(1 - 0.999), g * g - v[j],", "(0.001f * (g * g - v[j]) +"),
    "1 - 0.9 in binary32": ("adam", "F(1 - 0.9)", "1 - 0.9f"),
    "a seed of 32 bits": ("stream", "(uint32_t)(seed >> 32)", "0"),
    "no test against exp": ("normal", "y < exp(-0.5 * x * x)", "1"),
    "the tail has x's sign": ("normal", "(r >> 8 & 1 ? -1 : 1)", "(x < 0 ? -1 : 1)"),
    "the tail takes any a": ("normal", "b + b > a * a", "1"),
    "a shuffle on 64 bits": ("permutation", "next32(&g) & mask", "next64(&g) & mask"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MISTAKES)
def test_a_port_that_leaves_out_a_rule_fails(tmp_path, name):
    kind, *mistake = MISTAKES[name]
    assert kind in failed(tmp_path, mistake)
