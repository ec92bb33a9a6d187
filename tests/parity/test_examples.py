"""`compare` on whole models in each framework: right ports pass, and one run finds all else."""

import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
FRAMEWORKS = "torch", "keras", "flax"
# What is planted in each careless port: its cause, and a word of its place.
PLANTED = {
    "mnist": [
        *(("value", "l2.* to .*l3"), ("loss", "loss"), ("reduction", "loss")),
        *(("optimiser-epsilon", "optimiser"), ("initialisation", "weight|bias")),
    ],
    "vae": [
        *(("exponent", "to expand"), ("loss", "loss"), ("reduction", "loss")),
        *(("gradient", "output of hidden"), ("learning-rate", "optimiser")),
    ],
    "dcgan": [
        *(("normalisation-epsilon", "gen/norm0"), ("normalisation-momentum", "gen/norm1")),
        *(("leaky-slope", "down1.* to dis/down2"), ("trained", "weight|gamma|scale")),
        *(("beta1", "optimiser 2"), ("weight-decay", "optimiser 2")),
    ],
    "resnet": [
        *(("pooling-border", "to (conv1|shortcut)"), ("value", "norm1.* to conv2")),
        *(("dropout", "after"), ("nesterov", "optimiser")),
    ],
    "recurrent": [("clipping", "optimiser"), ("two-biases|initialisation", "bias")],
    "gated": [("value", "before out")],
}
PORTED = {
    "torch": [*PLANTED, "defaults"],
    "keras": [*PLANTED, "defaults"],
    "flax": ["mnist", "vae", "dcgan", "resnet", "recurrent", "defaults"],
}
PLANTED_IN_ONE = {
    ("keras", "vae"): [("noise-repeated", "noise")],
    ("flax", "dcgan"): [("key-reused", "")],
    ("flax", "resnet"): [("evaluation-mode", "stem")],
}
# Flax's GRU has fewer biases than Chainer's: what is told of each original.
FLAX_GRUS = {
    "gated_with_one_bias": set(),
    "gated_with_no_inner_bias": set(),
    "gated": {"missing-weights", "two-biases", "value"},
}
# The manual's table: the cause and the place at which each framework's default is reported, and
# the frameworks that differ from Chainer there.
DEFAULTS = {
    "Batch normalisation's epsilon": ("normalisation-epsilon", "norm ", FRAMEWORKS),
    "Its momentum": ("normalisation-momentum", "norm ", ("keras", "flax")),
    "Layer normalisation's epsilon": ("normalisation-epsilon", "layer_norm", ("torch", "keras")),
    "A leaky ReLU's slope": ("leaky-slope", "from norm", FRAMEWORKS),
    "Max pooling at the border": ("pooling-border", "from mix2", FRAMEWORKS),
    "Average pooling over padding": ("pooling-padding", "from mix1", ("keras",)),
    "Padding, with a stride": ("padding", "strided", ("keras", "flax")),
    "Binary cross-entropy": ("reduction", "the loss", ("torch", "keras")),
    "Adam's epsilon": ("optimiser-epsilon", "the optimiser", FRAMEWORKS),
    "AdamW's decay": ("weight-decay", "the optimiser", FRAMEWORKS),
}
TESTED_APART = "Its running variance", "First weights", "LSTM", "GRU", "`WeightDecay` hook"


# Keras fixes its backend at import, and XLA its flags, which here halve the time to compile.
QUICK_XLA = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "XLA_FLAGS": "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
}
NEEDED = {"torch": ("torch", "keras"), "jax": ("keras", "flax", "optax", "treescope")}


def both_ports(framework, names):
    return [f"{framework}/{name}/{kind}" for name in names for kind in ("right", "careless")]


ON_BACKEND = {
    "torch": both_ports("torch", PORTED["torch"]) + both_ports("keras", PORTED["keras"]),
    "jax": [
        *both_ports("keras", ["mnist"]),
        *both_ports("flax", PORTED["flax"]),
        *(f"flax/{name}/right" for name in FLAX_GRUS),
    ],
}


@functools.cache
def run_on(backend):
    command = [sys.executable, "-m", "tests.parity.examples.reports", *ON_BACKEND[backend]]
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | QUICK_XLA | {"KERAS_BACKEND": backend, "KERAS_HOME": home}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def outcome(framework, name, careless, backend=None):
    backend = backend or ("jax" if framework == "flax" else "torch")
    for package in NEEDED[backend]:
        if not importlib.util.find_spec(package):
            pytest.skip(f"{package} is not installed")
    done = run_on(backend)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)[f"{framework}/{name}/{'careless' if careless else 'right'}"]


def assert_finds_just(found, planted):
    def matches(difference, expected):
        return re.fullmatch(expected[0], difference[0]) and re.search(expected[1], difference[1])

    differences = found["differences"]
    assert all(any(matches(d, each) for d in differences) for each in planted), found["text"]
    assert all(any(matches(d, each) for each in planted) for d in differences), found["text"]


@pytest.mark.parametrize(("framework", "name"), [(f, n) for f in PORTED for n in PORTED[f]])
def test_a_right_port_passes_and_a_careless_one_is_told_everything_at_once(framework, name):
    right = outcome(framework, name, False)
    assert not right["differences"] and 0 < right["worst"] < 0.5, right["text"]
    if name in PLANTED:
        planted = PLANTED[name] + PLANTED_IN_ONE.get((framework, name), [])
        assert_finds_just(outcome(framework, name, True), planted)


@pytest.mark.parametrize("name", FLAX_GRUS)
def test_flaxs_grus_are_paired(name):
    found = outcome("flax", name, False)
    assert {cause for cause, _ in found["differences"]} == FLAX_GRUS[name], found["text"]


@pytest.mark.parametrize("framework", ["keras", "flax"])
@pytest.mark.parametrize("name", ["mnist", "defaults"])
def test_with_the_copied_weights_the_port_gives_the_originals_loss(framework, name):
    ours, theirs = outcome(framework, name, False)["losses"]
    assert theirs == pytest.approx(ours, rel=1e-5)


def test_keras_on_jax():
    assert not outcome("keras", "mnist", False, "jax")["differences"]
    assert_finds_just(outcome("keras", "mnist", True, "jax"), PLANTED["mnist"])


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("row", DEFAULTS)
def test_a_default_is_reported_just_where_the_manual_says_that_it_differs(row, framework):
    cause, place, differing = DEFAULTS[row]
    found = outcome(framework, "defaults", True)["differences"]
    reported = any(name == cause and where.startswith(place) for name, where in found)
    assert reported == (framework in differing)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_running_variance_is_biased_in_keras_and_flax_and_a_pass_says_so(framework):
    assert ("variance" in outcome(framework, "defaults", False)["text"]) == (framework != "torch")


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_default_first_weights_are_reported(framework):
    assert "initialisation" in dict(outcome(framework, "defaults", True)["differences"])


def test_flaxs_truncated_normal_is_told_from_chainers_in_a_layer_of_the_papers_size():
    from chainer_acvae.core.compat import L
    from parity.comparing.initial import alike

    jax, linen = pytest.importorskip("jax"), pytest.importorskip("flax.linen")
    kernel = linen.Dense(500).kernel_init(jax.random.key(0), (784, 500))
    ours, again = (L.Linear(784, 500).W.array for _ in range(2))
    assert alike(again, ours) and not alike(jax.device_get(kernel).T, ours)


def test_each_row_of_the_manuals_table_is_tested():
    manual = (ROOT / "docs" / "porting.md").read_text(encoding="utf-8")
    table = manual.partition("| | Chainer | PyTorch |")[2].partition("\n\n")[0].splitlines()[2:]
    assert sorted(row.split("|")[1].strip() for row in table) == sorted([*DEFAULTS, *TESTED_APART])
