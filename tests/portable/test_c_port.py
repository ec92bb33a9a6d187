"""The C port reaches the engine's bits from a seed, and a trace shows where a wrong one leaves."""

import hashlib
import shutil
import subprocess

import numpy as np
import pytest

from chainer_acvae.reporting.recorded import find
from parity.cli import main
from tests.portable.c_port import build


def bits(*arguments):
    return main(["bits", *map(str, arguments)])


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, check=True, **options)


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    return build(tmp_path_factory.mktemp("port"))


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    assert bits(folder := tmp_path_factory.mktemp("kit"), "--steps=2") == 0
    return folder


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    assert bits(folder := tmp_path_factory.mktemp("trace"), "--trace=1") == 0
    return folder


@pytest.fixture
def copy(trace, tmp_path):
    return shutil.copytree(trace, tmp_path / "copy")


def test_from_exported_inputs_and_from_a_seed(port, kit):
    with open(kit / "inputs.bin", "rb") as inputs:
        outputs = run(port, stdin=inputs), run(port, kit, "--lambda", 20, "--steps", 2)
    assert {done.stdout for done in outputs} == {(kit / "weights.bin").read_bytes()}


@pytest.mark.slow
def test_an_epoch_of_the_shipped_run_from_its_seed(port, kit):
    done, logged = run(port, kit, "--lambda", 20, "--epochs", 1), find("portable", None).log[1]
    assert hashlib.sha256(done.stdout).hexdigest() == logged["weights_sha256"]
    assert float(done.stderr.split()[-1]) == logged["elbo"]


@pytest.mark.parametrize(
    "settings",
    [
        "cond=partial lambda=0 gamma=2",
        pytest.param("cond=full lambda=20", marks=pytest.mark.slow),
        f"cond=basic lambda=0.3 gamma=1.7 seed={2**63 - 1}",
    ],
)
def test_every_tensor_of_a_step(port, kit, tmp_path, capsys, settings):
    assert bits(ours := tmp_path / "ours", "--trace=3", "--config", *settings.split()) == 0
    flags = f"--{settings}".replace(" ", " --").replace("=", " ").split()
    run(port, kit, *flags, "--steps", 3, "--trace", tmp_path)
    assert bits(ours, "--compare", tmp_path) == 0
    count = 87 if "lambda=0 " in settings else 91
    assert f"Step 3: {count} of {count} tensors are identical" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "tensor", "rule"),
    [
        (("= tanh32(", "= tanhf("), "encoder.tanh", "not a library's"),
        (("mu[j] + sigma[at] * batch->noise[at]", "fmaf(sigma[at], batch->noise[at], mu[j])"),
         "z", "not fused"),
        (("c * -model->lambda", "-model->lambda / 100"), "censor.l2.gy", "d = c * -lambda"),
        (("(float)image[j] / 255", "image[j] * F(1.0 / 255)"), "x", "byte / 255"),
        (("size * m[j] / (sqrtf(v[j]) + F(1e-8))", "size * (m[j] / (sqrtf(v[j]) + F(1e-8)))"),
         "encoder.l1.W.new", "from left to right"),
    ],
)  # fmt: skip
def test_a_mistake_is_found_where_it_is_made(kit, trace, tmp_path, capsys, mistake, tensor, rule):
    wrong = build(tmp_path, mistake, flags=["-O1", "-march=native"])
    run(wrong, kit, "--lambda", 20, "--steps", 1, "--trace", tmp_path)
    assert bits(trace, "--compare", tmp_path) == 1
    printed = capsys.readouterr().out
    assert f"differs first at {tensor}[" in printed and rule in printed


@pytest.mark.slow
def test_a_mistake_that_only_the_second_step_shows(kit, trace, tmp_path, capsys):
    wrong = build(
        tmp_path, ("g - m[j], m[j])", "g, F(0.9) * m[j])"), flags=["-O1", "-march=native"]
    )
    assert bits(second := tmp_path / "second", "--trace=2") == 0
    for step, ours, status in (1, trace, 0), (2, second, 1):
        run(wrong, kit, "--lambda", 20, "--steps", step, "--trace", tmp_path)
        assert bits(ours, "--compare", tmp_path) == status
    assert "Step 2 differs first at encoder.l1.W.m[" in capsys.readouterr().out


def test_the_report_gives_the_element_and_its_bits(trace, copy, capsys):
    pixels = np.fromfile(copy / "x.bin", "<f4").reshape(100, 784)
    pixels[7, 1] = pixels[9, 0] = -0.0  # in a corner, which is blank
    pixels.tofile(copy / "x.bin")
    (copy / "s.bin").unlink()
    assert bits(trace, "--compare", copy) == 1
    printed = " ".join(capsys.readouterr().out.split())
    assert "x[7][1]: expected 00000000 0 found 80000000 -0" in printed
    assert "2 of 78,400" in printed and "not given: s." in printed


def test_a_trace_with_gaps_passes_only_in_part(trace, copy, capsys):
    (copy / "z.bin").unlink()
    assert bits(trace, "--compare", copy) == 3
    assert "90 of 91" in capsys.readouterr().out


def test_bad_input_gets_one_line(trace, copy, tmp_path, capsys):
    np.fromfile(copy / "z.bin", "<f4").astype("<f8").tofile(copy / "z.bin")
    (copy / "trace.json").write_text("{")
    new = tmp_path / "new"
    for arguments, words in (
        (["bits", trace, "--compare", copy], "z.bin has 16,000 bytes"),
        (["bits", trace, "--compare", trace], "the trace itself"),
        (["bits", trace, "--compare", tmp_path], "has no file that is named"),
        (["bits", tmp_path, "--compare", trace], "has no trace.json"),
        (["bits", copy, "--compare", trace], "is damaged"),
        (["bits", new, "--trace=0"], "from 1 to 60000"),
        (["bits", new, "--config", "dtype=float64"], "not dtype"),
        (["bits", new, "--config", "method=vib"], "target"),
        (["bits", new, "--config", "cond=none"], "one of full"),
        (["export", new, "--config", "engine=portable"], "bits FOLDER --trace"),
    ):
        assert main(list(map(str, arguments))) == 2
        error = capsys.readouterr().err
        assert words in error and error.count("\n") == 1
    assert not list(new.glob("*"))
