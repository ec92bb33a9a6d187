"""Commands and the estimator, on machines with GPUs."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import chainer_acvae
from chainer_acvae.core import Config, devices
from chainer_acvae.core.compat import cuda
from chainer_acvae.core.devices import gpu_problem
from chainer_acvae.sweeps.grid import read_grid
from parity.checking.tolerances import RELATIVE

WITHOUT_CUPY = "import sys; sys.modules['cupy'] = None\n"


@pytest.fixture
def train(small):
    return "train", *small[:-1], "--lambda=2"


def python(*arguments, status=0, **variables):
    command, env = [sys.executable, *map(str, arguments)], os.environ | variables
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def command(*arguments, **options):
    return python("-m", "chainer_acvae.cli", *arguments, **options)


def manifest(run):
    return json.loads((run / "config.json").read_text())


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["portable", "fused", "stock"])
def test_a_run_goes_from_the_cpu_to_a_gpu_and_back(acvae, train, gpu, tmp_path, engine):
    whole, moved = tmp_path / "whole", tmp_path / "moved"
    acvae(*train, f"--engine={engine}", "--epochs=3", "--device=cpu", "--out", whole)
    for epochs, device in enumerate(["cpu", gpu, "cpu"], 1):
        flags = f"--engine={engine}", f"--epochs={epochs}", f"--device={device}"
        acvae(*train, *flags, "--resume", "--out", moved)
    if engine == "portable":
        assert (moved / "log.jsonl").read_text() == (whole / "log.jsonl").read_text()
        assert "identical" in acvae("verify", moved, "--device", gpu)
        return
    assert [move["environment"]["device"] for move in manifest(moved)["moves"]] == [gpu, "cpu"]
    found, expected = (chainer_acvae.load(run).method.networks.weights() for run in (moved, whole))
    for name, array in expected.items():
        close = np.abs(found[name] - array) <= RELATIVE["float32"] * np.abs(array).max()
        assert close.all(), name


@pytest.mark.gpu
def test_the_libraries_that_compute_are_recorded(acvae, train, gpu, tmp_path):
    assert "Device: GPU 0" in acvae(*train, "--epochs=1", "--out", tmp_path)
    recorded = manifest(tmp_path)["environment"]
    assert recorded["nvrtc"] == "{}.{}".format(*cuda.cupy.cuda.nvrtc.getVersion())
    assert min(recorded["cublas"] // 10_000, recorded["cuda_driver"] // 1000) >= 12


@pytest.mark.gpu
def test_an_estimator_takes_cupy_arrays_and_opens_without_cupy(gpu, tmp_path):
    rng = np.random.default_rng(0)
    x, s = rng.normal(size=(40, 3)), rng.integers(2, size=40)
    encoder = chainer_acvae.InvariantEncoder(epochs=1, device=gpu, random_state=0)
    codes = encoder.fit(x, sensitive_features=s).transform(x, seed=1)
    rows, groups = map(cuda.cupy.asarray, (x, s))
    on_gpu = encoder.fit(rows, sensitive_features=groups).transform(rows, seed=1)
    np.testing.assert_array_equal(on_gpu, codes)

    (tmp_path / "fitted.pkl").write_bytes(pickle.dumps((encoder, x, s)))
    program = WITHOUT_CUPY + (
        "import pickle; encoder, x, s = pickle.load(open(sys.argv[1], 'rb'))\n"
        "print(encoder.transform(x, sensitive_features=s, seed=1).tolist())"
    )
    found = json.loads(python("-c", program, tmp_path / "fitted.pkl"))
    np.testing.assert_allclose(found, codes, atol=RELATIVE["float32"] * np.abs(codes).max())


@pytest.mark.parametrize("driver", [True, False])
@pytest.mark.slow
def test_a_driver_without_cupy_is_told_what_to_install(train, tmp_path, driver):
    if driver:
        (tmp_path / "nvidia-smi").touch(mode=0o755)
    program = WITHOUT_CUPY + "from chainer_acvae import cli; sys.exit(cli.main(sys.argv[1:]))"
    printed = python(
        "-c", program, *train, "--epochs=1", "--out", tmp_path / "run", PATH=str(tmp_path)
    )
    assert "Device: CPU" in printed and ('pip install ".[cuda13]"' in printed) == driver


@pytest.mark.emulator
def test_a_full_gpu_is_passed_over_and_named(emulator, train, tmp_path):
    machine = {"CPU_CUDA_DEVICES": "2", "CPU_CUDA_FULL": "0"}
    printed = command(*train, "--epochs=1", "--out", tmp_path, **machine)
    assert "GPU 0" in printed and "out of memory" in printed
    assert "Device: GPU 1" in printed


@pytest.mark.emulator
@pytest.mark.parametrize(("full", "used"), [("", {"0", "1"}), ("0", {"1", "2"})])
def test_a_sweep_has_a_worker_on_each_free_gpu_though_each_takes_one_process(
    emulator, acvae, digits, tmp_path, full, used
):
    grid = Path(tmp_path, "grid.toml")
    settings = f'data = "{digits}"\nhidden = 16\nlatent = 3\nepochs = 2\nengine = "portable"\n'
    grid.write_text(settings + "lambda = [2, 3]")
    machine = {"CPU_CUDA_DEVICES": str(2 + len(full)), "CPU_CUDA_FULL": full}
    printed = command("sweep", grid, "--out", tmp_path, CPU_CUDA_EXCLUSIVE=str(tmp_path), **machine)
    assert ("GPU 0 is unusable" in printed) == bool(full)
    runs = [tmp_path / job.name for job in read_grid(str(grid))]
    assert {manifest(run)["environment"]["device"] for run in runs} == used
    for run in runs:
        assert "identical" in acvae("verify", run, "--device=cpu")


@pytest.mark.emulator
def test_cuda_13s_own_refusal_of_a_volta_card_points_to_cuda_12(emulator, monkeypatch):
    monkeypatch.setattr(cuda.cupy, "ones", lambda *_: emulator._nvrtc("", (), "70"))
    assert 'pip install ".[cuda12]"' in gpu_problem(0)


@pytest.mark.emulator
def test_the_benchmark_goes_on_without_peers_that_have_no_cuda(emulator, mnist, capsys):
    from benchmarks.step import PEERS, working_peers

    assert not list(working_peers(Config(device="0"), mnist))
    assert capsys.readouterr().out.count("is left out") == len(PEERS)


def test_a_machine_with_no_driver_is_not_sent_to_cuda_12(monkeypatch):
    cuda = mock.Mock()
    cuda.cupy.cuda.runtime.driverGetVersion.return_value = 0  # as CUDA documents
    cuda.cupy.cuda.runtime.getDeviceCount.side_effect = RuntimeError("cudaErrorInsufficientDriver")
    monkeypatch.setattr(devices, "cuda", cuda)
    problem = devices.gpu_problem(0)
    assert "driver" in problem and "cuda12" not in problem
