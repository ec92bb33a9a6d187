"""What a real card would do with the portable kernels."""

import re

import numpy as np
import pytest

from chainer_acvae import methods
from chainer_acvae.core.arrays import to_host
from chainer_acvae.core.compat import cuda
from chainer_acvae.data import Dataset
from chainer_acvae.nn import weights_sha256
from tests.small_runs import assert_same_bits, made_up, trained

PAPER = {"hidden": 500, "latent": 20, "batch_size": 100, "lambda_": 20, "engine": "portable"}


@pytest.mark.gpu
def test_steps_at_the_papers_size_have_the_cpus_bits(mnist, gpu):
    dataset = Dataset(mnist.schema, mnist.train[:1250], mnist.test[:300])
    assert_same_bits(*(trained(dataset, device=d, epochs=1, **PAPER) for d in ("cpu", gpu)))


@pytest.mark.gpu
def test_a_table_of_many_columns_and_categories(gpu):
    """Its gradient has too many terms for one kernel, and a softmax too long to repeat."""
    dataset = made_up("float32", categories=(2,) * 20 + (26,))
    options = {"engine": "portable", "epochs": 1}
    assert_same_bits(*(trained(dataset, device=d, **options) for d in ("cpu", gpu)))


@pytest.mark.gpu
def test_elementwise_work_keeps_denormals_and_fuses_nothing(gpu):
    from chainer_acvae.engines.kernels.portable.gpu import of

    a, b, c = np.random.default_rng(0).normal(size=(3, 500)).astype("float32")
    for scale in 1, 1e-20:
        x, y, z = a * scale, b * scale, c * scale * scale
        found = of(cuda.cupy.asarray(x)) * cuda.cupy.asarray(y) + cuda.cupy.asarray(z)
        assert to_host(found).tobytes() == (x * y + z).tobytes()


@pytest.mark.gpu
def test_narrow_products_and_the_terms_of_a_loss_are_spread_over_the_card(gpu):
    from chainer_acvae.engines.kernels.portable.gpu import GpuKernels

    kernels, ones = GpuKernels(), lambda *shape: cuda.cupy.ones(shape, "float32")
    with kernels.recording() as recording:
        kernels.dot(ones(100, 500), ones(500, 40))
        kernels.sum(kernels.log_softmax(ones(100, 10)), axis=0)
    product, terms, total = (np.prod(grid) for _, grid, _, _ in recording.calls)
    assert (product, terms, total) == (13 * 5, -(-1000 // 128), 1)


def ptx(source, options):
    nvrtc = cuda.cupy.cuda.nvrtc
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    nvrtc.compileProgram(program, [*options, "-arch=compute_90"])
    return nvrtc.getPTX(program).decode()


def liberties(source, options):
    """Instructions that flush, approximate or fuse, or that the assembler would be free to fuse."""
    # With the multiply-adds that the source asks for out of sight, none may be left.
    hidden = "extern __device__ float asked(float, float, float);\n#define fmaf asked\n" + source
    found = re.findall(r"\b(?:fma|mad)\.\S*f(?:32|64)", ptx(hidden, [*options, "-rdc=true"]))
    loose = r"\S+\.(?:ftz|approx|full)\S*|\b(?:add|sub|mul)\.f(?:32|64)"
    return set(found + re.findall(loose, ptx(source, options)))


@pytest.mark.gpu
def test_the_ptx_of_every_kernel_rounds_as_written(gpu, monkeypatch):
    from chainer_acvae.engines.kernels.portable.gpu import LARGE, SMALL, modules

    sources, kernel = {modules.FUNCTIONS + LARGE.source}, modules.kernel

    def noting(source, name):
        sources.add(modules.FUNCTIONS + source)
        return kernel(source, name)

    monkeypatch.setattr(modules, "kernel", noting)
    for method in methods.METHODS:
        trained(
            made_up("float32"), method=method, lambda_=2, engine="portable", device=gpu, epochs=1
        )
    assert len(sources) > 20 and modules.FUNCTIONS + SMALL.source in sources
    assert set().union(*(liberties(source, modules.OPTIONS) for source in sources)) == set()
    cupys_way = liberties(modules.FUNCTIONS + LARGE.source, ["--ftz=true"])
    assert {"fma.rn.ftz.f32", "add.ftz.f32"} <= cupys_way


@pytest.mark.emulator
def test_an_epoch_is_a_graph_for_each_step_and_waits_only_for_its_order_and_noise(mnist, emulator):
    dataset = Dataset(mnist.schema, mnist.train[:4000], mnist.test[:100])
    cpu, gpu = (trained(dataset, device=d, epochs=1, **PAPER | {"hidden": 8}) for d in ("cpu", "0"))
    before = emulator.counts.copy()
    for updater in cpu.updater, gpu.updater:
        while updater.epoch < 2:
            updater.update()
    counted = emulator.counts - before
    assert (counted["graphs"], counted["waits"], counted["products"]) == (40, 2, 0)
    assert counted["launches"] < 40
    assert len({weights_sha256(each.method.networks.weights()) for each in (cpu, gpu)}) == 1


def captured(work):
    with cuda.cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        work()
        return stream.end_capture()


@pytest.mark.emulator
def test_captured_work_runs_only_when_its_graph_is_launched(emulator):
    (x := cuda.cupy.zeros(3, "float32")).__iadd__(1)
    graph = captured(lambda: x.__iadd__(1))
    assert x.tolist() == [1] * 3
    graph.launch(), graph.launch()
    assert x.tolist() == [3] * 3


def on_the_default_stream(x):
    with cuda.cupy.cuda.Stream.null:
        x.fill(0)


FORBIDDEN = {
    "waiting": lambda x: cuda.cupy.cuda.Device().synchronize(),
    "allocating": lambda x: cuda.cupy.cuda.MemoryPool().malloc(8),
    "loading": lambda x: cuda.cupy.RawKernel('extern "C" __global__ void f() {}', "f").compile(),
    "cuBLAS": lambda x: x.dot(x),
    "the default stream": on_the_default_stream,
}


@pytest.mark.emulator
@pytest.mark.parametrize("work", FORBIDDEN)
def test_the_emulator_refuses_what_may_not_be_captured(emulator, work):
    (x := cuda.cupy.ones((2, 2), "float32")).dot(x)
    with pytest.raises(cuda.cupy.cuda.runtime.CUDARuntimeError, match="CaptureInvalidated"):
        captured(lambda: FORBIDDEN[work](x))


@pytest.mark.emulator
@pytest.mark.parametrize("why", ["CaptureInvalidated", "bits"])
def test_a_graph_that_fails_or_differs_is_named_once_and_dropped(emulator, monkeypatch, why):
    end = cuda.cupy.cuda.Stream.end_capture

    def faulty(stream):
        if why == "CaptureInvalidated":
            cuda.cupy.cuda.Device().synchronize()
        else:
            del emulator._captures[stream.ptr][-2]  # the last layer to learn
        return end(stream)

    monkeypatch.setattr(cuda.cupy.cuda.Stream, "end_capture", faulty)
    options = {"engine": "portable", "epochs": 2, "batch_size": 10}
    with pytest.warns(UserWarning, match=f"not replayed.*{why}") as said:
        found = trained(made_up("float32"), device="0", **options)
    assert len(said) == 1
    assert_same_bits(found, trained(made_up("float32"), device="cpu", **options))


@pytest.mark.gpu
def test_a_compiled_kernel_is_kept_on_disk_unless_damaged(gpu, monkeypatch, tmp_path):
    from chainer_acvae.engines.kernels.portable.gpu.modules import _compiled

    compiler, calls = cuda.cupy.cuda.compiler, []
    compile_, source = compiler.compile_using_nvrtc, 'extern "C" __global__ void f() {}'
    monkeypatch.setattr(compiler, "compile_using_nvrtc", lambda *a: calls.append(a) or compile_(*a))
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CUPY_CACHE_IN_MEMORY", "1")
    code = _compiled(source)
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("CUPY_CACHE_IN_MEMORY")
    assert (_compiled(source), _compiled(source), len(calls)) == (code, code, 2)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert (_compiled(source), _compiled(source), len(calls)) == (code, code, 3)
    assert _compiled(source.replace(" f(", " g(")) != code
    monkeypatch.setenv("CUPY_CACHE_DIR", str(file))  # no folder can be made there
    assert _compiled(source) == code
