"""What a real card would do with the portable kernels."""

import re

import numpy as np
import pytest

from chainer_acvae import methods
from chainer_acvae.core.compat import cuda
from chainer_acvae.core.devices import to_host
from chainer_acvae.data import Dataset
from chainer_acvae.nn import Batch, weights_sha256
from chainer_acvae.training.updater import EpochIterator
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
    from chainer_acvae.engines.kernels.portable.gpu.formulas import of

    a, b, c = np.random.default_rng(0).normal(size=(3, 500)).astype("float32")
    for scale in 1, 1e-20:
        x, y, z = a * scale, b * scale, c * scale * scale
        found = of(cuda.cupy.asarray(x)) * cuda.cupy.asarray(y) + cuda.cupy.asarray(z)
        assert to_host(found).tobytes() == (x * y + z).tobytes()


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
    from chainer_acvae.engines.kernels.portable import gpu as kernels
    from chainer_acvae.engines.kernels.portable.gpu import formulas, modules

    sources = set()

    def noting(source, name):
        sources.add(modules.FUNCTIONS + source)
        return modules.kernel(source, name)

    for module in kernels, formulas:
        monkeypatch.setattr(module, "kernel", noting)
    for method in methods.METHODS:
        trained(
            made_up("float32"), method=method, lambda_=2, engine="portable", device=gpu, epochs=1
        )
    assert len(sources) > 20 and modules.FUNCTIONS + modules.LAYERS in sources
    assert set().union(*(liberties(source, modules.OPTIONS) for source in sources)) == set()
    cupys_way = liberties(modules.FUNCTIONS + modules.LAYERS, ["--ftz=true"])
    assert {"fma.rn.ftz.f32", "add.ftz.f32"} <= cupys_way


@pytest.mark.emulator
def test_one_captured_step_serves_for_every_later_one(mnist, emulator, monkeypatch):
    cupy = cuda.cupy
    cpu, gpu = (
        methods.build(methods.configure(**PAPER | {"hidden": 40}, device=d), mnist.schema.layouts)
        for d in ("cpu", "0")
    )
    batches = EpochIterator(cpu, mnist.train)
    first = next(batches)
    fixed = Batch(cupy.asarray(first.x), cupy.asarray(first.s), None, cupy.asarray(first.noise))
    cpu.step(first)
    gpu.step(fixed)

    pool, graph, before = cupy.cuda.MemoryPool(), [], emulator.counts.copy()
    with monkeypatch.context() as patch, cupy.cuda.using_allocator(pool.malloc):
        patch.setattr(emulator, "captured", graph)
        gpu.step(fixed)
    assert emulator.counts - before == {"launches": len(graph)}  # no wait, copy or cuBLAS
    assert len(graph) <= 32

    for _ in range(5):
        cpu.step(batch := next(batches))
        for name in "x", "s", "noise":
            getattr(fixed, name).set(getattr(batch, name))
        for launch in graph:
            launch()
    assert weights_sha256(gpu.networks.weights()) == weights_sha256(cpu.networks.weights())
