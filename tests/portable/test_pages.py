"""Every hash on the two pages of the portable arithmetic is the product's."""

import hashlib
import json
import re
from pathlib import Path

import pytest

from chainer_acvae.reporting.recorded import find
from parity.cli import main, setting
from parity.recording import bits

DOCS = Path(__file__).parents[2] / "docs"
PAGES = "".join((DOCS / name).read_text() for name in ("portable.md", "portable-methods.md"))
SHORT, WHOLE = r" `([0-9a-f]{8})` \|", r" `([0-9a-f]{64})` \|"
EPOCHS = re.findall(rf"\| `(.+)` \| (\d+) \|{WHOLE} −(\S+) \|", PAGES)
TENSORS = re.findall(rf"(?m)^\| `(\S+)` \|{SHORT * 2}$", PAGES)
STEPS = re.findall(rf"\| `(.+)` \|{SHORT * 3} (\d+) \|{WHOLE}", PAGES)


def test_no_hash_is_left_out():
    found = len(EPOCHS) + 2 * len(TENSORS) + 4 * len(STEPS)
    assert found == len(re.findall(r"`[0-9a-f]{8,}`", PAGES)) > 0


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "epochs", "sha256", "elbo"), EPOCHS)
def test_wangs_runs(acvae, tmp_path, settings, epochs, sha256, elbo):
    if settings == "cond=full lambda=20":  # which ships, and which other tests train again
        logged = find("portable", None).log[int(epochs)]
    else:
        flags = [f"--{each}" for each in (*settings.split(), f"epochs={epochs}")]
        acvae("train", *flags, "--engine=portable", "--device=cpu", "--out", tmp_path)
        logged = json.loads((tmp_path / "metrics.json").read_text())
    assert (logged["weights_sha256"], logged["elbo"]) == (sha256, -float(elbo))


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 2])
def test_the_traced_tensors(tmp_path, step):
    assert main(["bits", str(tmp_path), f"--trace={step}"]) == 0
    for row in TENSORS:
        digest = hashlib.sha256((tmp_path / f"{row[0]}.bin").read_bytes()).hexdigest()
        assert digest.startswith(row[step]), row[0]


@pytest.mark.slow
@pytest.mark.parametrize("row", STEPS, ids=lambda row: row[0])
def test_other_methods_and_tables(row):
    settings, *first, steps, last = row
    words = settings.replace("=kit/", f"={bits.TABLES}/").split()
    method, batches = bits._start(bits.configure(dict(map(setting, words))))
    for step in range(int(steps)):
        if step < len(first):
            assert bits.weights_sha256(method.networks.weights()).startswith(first[step])
        method.step(next(batches))
    assert bits.weights_sha256(method.networks.weights()) == last


def test_a_setting_that_is_not_named_stays():
    assert bits.configure({"seed": 1}) == bits.configure({}).replace(seed=1)
    assert bits.configure({"seed": 1}).lambda_ == 20
    assert bits.configure({"lambda": 0}).lambda_ == 0
    assert bits.configure({"method": "vfae", "data": "german"}).lambda_ == 100


@pytest.mark.parametrize("method", ["censored", "xie", "vfae"])
def test_a_trace_of_any_method_names_the_earliest_wrong_tensor(tmp_path, capsys, method):
    table = f"data={bits.TABLES / 'example.csv'}", "nuisance=site", "target=outcome"
    settings = "--config", f"method={method}", *table, "hidden=5", "layers=2"
    ours, mine = tmp_path / "ours", tmp_path / "mine"
    for folder in ours, mine:
        assert main(["bits", str(folder), "--trace=2", *settings]) == 0
    for name in "encoder.l1.W.new", "encoder.l3.gy", "encoder.l3.y", "encoder.l2.x":
        path = mine / f"{name}.bin"
        path.write_bytes(bytes(path.stat().st_size))
        assert main(["bits", str(ours), "--compare", str(mine)]) == 1
        assert f"first at {name}[" in capsys.readouterr().out
