"""Bad settings get one line that names the cause, before anything is written."""

import types
from unittest import mock

import pytest

import chainer_acvae
from chainer_acvae import methods
from chainer_acvae.core import devices


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        *[
            (f"--{name}={value}", f"--{name} ")
            for name in ("lambda", "gamma", "learning-rate")
            for value in ("-1", "nan", "inf")
        ],
        *[
            (f"--{name}=0", f"--{name} ")
            for name in ("k", "epochs", "batch-size", "latent", "hidden", "layers", "threads")
        ],
        ("--hidden=1000000", "16384"),
        ("--seed=-1", "--seed"),
        ("--lambda=much", "--lambda"),
        ("--cond=half", "--cond"),
        ("--device=cuda", "--device"),
        ("--device=99", "GPU 99"),
        ("--lamda=2", "--lamda"),
        ("--beta=1", "--beta"),
        ("--method=xie --k=2", "--k"),
        ("--method=vib --cond=full", "--cond partial"),
        ("--method=vib", "--target"),
    ],
)
def test_refused(refused, tmp_path, flags, cause):
    assert cause in refused("train", *flags.split(), "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_out_is_a_file(refused, small, tmp_path):
    (tmp_path / "notes").write_text("mine")
    assert str(tmp_path / "notes") in refused("train", *small, "--out", tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "mine"


@pytest.mark.parametrize("command", ["evaluate", "verify", "sample", "transfer"])
def test_not_a_run(refused, tmp_path, command):
    assert str(tmp_path) in refused(command, tmp_path)


@pytest.mark.parametrize(
    "settings", [{"lamda": 1}, {"epochs": 1.5}, {"k": True}, {"gamma": "2"}, {"method": "gan"}]
)
def test_python_api(settings, tmp_path):
    with pytest.raises(chainer_acvae.AcvaeError, match=next(iter(settings))):
        chainer_acvae.train(tmp_path, **settings)


def test_presets_give_way_to_options():
    adult = methods.configure(method="vib", data="adult", latent=5)
    assert (adult.hidden, adult.latent, adult.batch_size, adult.cond) == (64, 5, 128, "partial")
    mnist = methods.configure(method="invariant")
    assert (mnist.hidden, mnist.layers) == (512, 2)


def test_an_unusable_gpu_gives_the_real_cause_and_auto_takes_the_cpu(monkeypatch):
    broken = types.SimpleNamespace(available=False, _resolution_error=ImportError("no\nlibcublas"))
    monkeypatch.setattr(devices, "cuda", broken)
    with pytest.raises(chainer_acvae.AcvaeError, match="GPU 0.*no libcublas"):
        devices.resolve_device("0")
    assert devices.resolve_device("auto") == "cpu"


@pytest.mark.parametrize(
    ("error", "advised"),
    [
        ("nvrtc: error: invalid value for --gpu-architecture (-arch)\n", True),
        ("cudaErrorInsufficientDriver: CUDA driver version is insufficient", True),
        ("cudaErrorNoDevice: no CUDA-capable device is detected", False),
    ],
)
def test_a_card_or_driver_too_old_for_cuda_13_is_sent_to_cuda_12(monkeypatch, error, advised):
    cuda = mock.Mock(**{"cupy.cuda.runtime.getDeviceCount.side_effect": RuntimeError(error)})
    monkeypatch.setattr(devices, "cuda", cuda)
    problem = devices.gpu_problem(0)
    assert error.strip() in problem and ('pip install ".[cuda12]"' in problem) == advised
