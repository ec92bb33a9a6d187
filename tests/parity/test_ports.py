"""The PyTorch and JAX ports, and real mistakes made in them."""

import importlib
import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import parity
from parity.cases.files import VECTORS
from parity.checking.selftest import FRAMEWORKS
from parity.recording import recorder

pytestmark = pytest.mark.slow


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    pytest.importorskip(request.param)
    return request.param


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=VECTORS.parents[1])
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_port_passes_every_case_of_wang_et_al(framework, tmp_path):
    python("-m", "parity.ports", framework, "answer", tmp_path / "answers")
    report = python("-m", "parity", "check", tmp_path / "answers", "--case", "wang-*")
    assert f"PASS: {len(parity.case_names('wang-*'))} pass" in report


@pytest.fixture(scope="module")
def paper_size_case():
    return recorder.record_configuration({"cond": "full", "lambda": 20}, steps=3)


def test_a_port_passes_at_the_papers_size(framework, paper_size_case):
    port = importlib.import_module(f"parity.ports.{framework}_port")
    report = parity.check(paper_size_case, port.answer(paper_size_case))
    assert report, str(report)


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("trained") / "run"
    options = "--lambda 20 --gamma 2 --k 2 --hidden 32 --epochs 1 --device cpu --threads 1"
    python("train.py", *options.split(), "--out", run)
    return run


def test_a_port_gives_the_runs_test_elbo(framework, trained_run):
    reported = json.loads((trained_run / "metrics.json").read_text())["elbo"]
    elbo = float(python("-m", "parity.ports", framework, "elbo", trained_run))
    assert elbo == pytest.approx(reported, rel=1e-6)


def test_the_compiled_jax_step_is_the_checked_one():
    pytest.importorskip("jax")
    from parity.ports import jax_model
    from parity.reference.networks import select

    case = parity.load_case("wang-full-adversarial-float32")
    players = jax_model.players(select(case.inputs, "weight/"))
    for step in (1, 2, 3):
        batch = select(case.inputs, f"step{step}/")
        *players, loss = jax_model.train_step(*players, **batch, hyper=jax_model.Hyper("full", 20))
    answer = {f"step3/main/weight/{name}": np.asarray(w) for name, w in players[0].weight.items()}
    report = parity.check(case, answer | {"step3/main/loss": loss})
    assert report.acceptable(allow_partial=True), str(report)


def named(case, answer):
    return [cause.name for f in parity.check(case, answer).findings for cause in f.causes]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
class TestRealMistakes:
    """PyTorch's own functions and autograd, where `selftest` has only simulations of them."""

    @pytest.fixture(autouse=True)
    def port(self):
        pytest.importorskip("torch")
        return importlib.import_module("parity.ports.torch_port")

    @pytest.mark.parametrize("case", ["wang-op-adam", "wang-basic-adversarial"])
    def test_torchs_adam(self, port, case, dtype):
        case = parity.load_case(f"{case}-{dtype}")
        assert named(case, port.answer(case, port.torch.optim.Adam)) == ["torch-adam"]

    def test_weight_decay(self, port, dtype):
        case = parity.load_case(f"wang-op-adam-resumed-{dtype}")
        adam = partial(port.torch_model.ChainerAdam, weight_decay=0.01, decoupled_weight_decay=True)
        assert named(case, port.answer(case, adam)) == ["decoupled-decay"]

    @pytest.mark.parametrize(
        ("mistake", "case"),
        [
            ("kl-averaged-over-dimensions", "wang-full-kl"),
            ("variance-as-deviation", "wang-partial-baseline"),
            ("sample-detached", "wang-full-kl"),
            ("nll-averaged-over-pixels", "wang-basic-kl"),
            ("sigmoid-twice", "wang-full-adversarial"),
            ("logarithm-clamped", "wang-op-bernoulli"),
            ("softplus-overflows", "wang-op-bernoulli"),
            ("adversary-gradients-kept", "wang-full-adversarial"),
        ],
    )
    def test_a_changed_function(self, port, monkeypatch, mistake, case, dtype):
        model, F = port.torch_model, port.torch_model.F
        kl, sample, nll = model.kl, model.sample, model.bernoulli_nll

        def descend_clearing_afterwards(optimizer, loss):
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        changes = {
            "kl-averaged-over-dimensions": ("kl", lambda m, v: kl(m, v) / m.shape[1]),
            "variance-as-deviation": ("sample", lambda m, v, e: (m + v.exp() * e).flatten(0, 1)),
            "sample-detached": ("sample", lambda *given: sample(*given).detach()),
            "nll-averaged-over-pixels": ("bernoulli_nll", F.binary_cross_entropy_with_logits),
            "sigmoid-twice": ("bernoulli_nll", lambda a, x: nll(a.sigmoid(), x)),
            "logarithm-clamped": (
                "bernoulli_nll",
                lambda a, x: F.binary_cross_entropy(a.sigmoid(), x, reduction="sum") / len(x),
            ),
            "softplus-overflows": (
                "bernoulli_nll",
                lambda a, x: ((1 + a.exp()).log() - x * a).sum() / len(x),
            ),
            "adversary-gradients-kept": ("descend", descend_clearing_afterwards),
        }
        monkeypatch.setattr(model, *changes[mistake])
        case = parity.load_case(f"{case}-{dtype}")
        assert named(case, port.answer(case)) == [mistake]
