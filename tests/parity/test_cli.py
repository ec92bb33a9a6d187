"""`python -m parity`, as a user runs it."""

import json
import re
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
import safetensors.numpy

import parity
from chainer_acvae import data as datasets
from chainer_acvae import methods
from chainer_acvae.inference import model
from parity import cli
from parity.cases.files import VECTORS
from parity.checking.simulation import simulate
from parity.checking.tolerances import run
from parity.mistakes.adam import TorchAdam
from parity.reference.model import Reference

ADAM = "wang-op-adam-float32"
TINY = ["hidden=6", "latent=3", "batch-size=5"]


@pytest.fixture
def command(capsys):
    def call(*arguments):
        status = cli.main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return call


def write_answers(folder, pattern, port=run):
    for name in parity.case_names(pattern):
        np.savez(folder / f"{name}.npz", **port(parity.load_case(name)))


def test_checking_needs_only_numpy_and_h5py(tmp_path):
    write_answers(tmp_path, ADAM, lambda case: simulate(case, (TorchAdam,)))
    script = (
        "import runpy, sys\n"
        "others = 'chainer chainer_acvae torch jax scipy pandas sklearn matplotlib numba'\n"
        "others += ' safetensors'\n"
        "sys.modules.update(dict.fromkeys(others.split()))\n"
        "runpy.run_module('parity', run_name='__main__')"
    )
    arguments = [sys.executable, "-c", script, "check", tmp_path / f"{ADAM}.npz"]
    result = subprocess.run(arguments, capture_output=True, text=True, cwd=VECTORS.parents[1])
    assert (result.returncode, result.stderr) == (1, "")
    assert "[torch-adam]" in result.stdout


def test_a_folder_passes_only_if_it_answers_every_chosen_case(tmp_path, command):
    write_answers(tmp_path, "wang-op-adam-*")
    assert command("check", tmp_path, "--case", "wang-op-adam-*")[0] == 0
    status, text = command("check", tmp_path)
    assert status == 3 and "moyer-extreme-narrow-float32" in text and "4 pass" in text
    assert command("check", tmp_path, "--allow-partial")[0] == 0


def test_a_partial_answer_has_its_own_exit_code(tmp_path, command):
    write_answers(tmp_path, ADAM, lambda case: dict(list(run(case).items())[:5]))
    status, text = command("check", tmp_path, "--case", ADAM)
    assert status == 3 and text.count(" 55") == 1 and "FAIL" not in text
    assert command("check", tmp_path, "--case", ADAM, "--allow-partial") == (0, text)


def test_one_diagnosis_is_spelt_out_once(tmp_path, command):
    write_answers(tmp_path, "wang-op-adam-*", lambda case: simulate(case, (TorchAdam,)))
    status, text = command("check", tmp_path, "--allow-partial")
    assert status == 1 and text.count("[torch-adam]") == 1 and "4 fail" in text
    status, text = command("check", tmp_path, "--json")
    result = json.loads(text)
    assert (status, result["version"], result["verdict"]) == (1, 1, "fail")
    assert result["cases"][0]["findings"][0]["causes"][0]["name"] == "torch-adam"


def test_the_printed_declaration_accepts_the_answers(tmp_path, command):
    write_answers(tmp_path, "wang-op-adam-*", lambda case: simulate(case, (TorchAdam,)))
    check = "check", tmp_path, "--case", "wang-op-adam-*"
    option = re.search("--declare .*", command(*check)[1])[0]
    assert option == "--declare optimiser=torch_adam"
    assert command(*check, *option.split())[0] == 0


def npz_with_header(path, header):
    with zipfile.ZipFile(path.with_suffix(".npz"), "w") as archive:
        size = len(header).to_bytes(2, "little")
        archive.writestr("loss.npy", b"\x93NUMPY\x01\x00" + size + header.encode())


def hdf5_with_name(path, name):
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file[name] = 1.0


@pytest.mark.parametrize(
    ("write", "content"),
    [
        (npz_with_header, "{'descr': '<f4', 'shape': ("),
        (npz_with_header, str({"descr": "<f4", "fortran_order": False, "shape": (10**30,)})),
        (hdf5_with_name, "é".encode("latin-1")),
    ],
)
def test_a_malformed_answer_gets_one_line_that_names_it(tmp_path, command, write, content):
    write(tmp_path / ADAM, content)
    status, text = command("check", tmp_path)
    assert (status, text.count("\n")) == (2, 1) and str(tmp_path / ADAM) in text


def test_many_cases_that_fail_for_one_unknown_reason_print_one_block(tmp_path, command):
    class Softsign(Reference):
        def activation(self, a):
            return a / (1 + abs(a)), lambda d_h: d_h / (1 + abs(a)) ** 2

    write_answers(tmp_path, "wang-*-kl-float32", lambda case: run(case, Softsign))
    status, text = command("check", tmp_path)
    assert status == 1 and text.count("activations: ") == 1 and "3 fail" in text


def test_a_stored_case_that_names_an_edition_opens_and_counts_like_any(tmp_path, command):
    with h5py.File(VECTORS / "wang-extreme-wide-float32.h5") as file:
        assert file.attrs["edition"] == 2
    write_answers(tmp_path, "wang-extreme-wide-float32")
    assert command("check", tmp_path, "--case", "wang-extreme-wide-float32")[0] == 0
    assert command("check", tmp_path, "--case", "wang-extreme-wide-*")[0] == 3


def test_cases_and_answers_travel_as_safetensors(tmp_path, command):
    name, cases = "wang-extreme-wide-float32", tmp_path / "cases"
    export = ("export", cases, "--case", name, "--format", "safetensors")
    assert command(*export)[0] == command(*export)[0] == 0
    with safetensors.safe_open(cases / f"{name}.safetensors", "numpy") as file:
        about, stored = json.loads(file.metadata()["case"]), parity.load_case(name)
        assert (about["settings"], about["order"]) == (stored.settings, list(stored.expected))
        np.testing.assert_array_equal(file.get_tensor("inputs/step1/x"), stored.inputs["step1/x"])
    answer = {key: np.array(value, order="C") for key, value in run(stored).items()}
    safetensors.numpy.save_file(answer, tmp_path / f"{name}.safetensors")
    assert command("check", tmp_path, "--cases", cases)[0] == 0
    assert command("check", cases, "--case", name)[0] == 2
    (tmp_path / f"{name}.safetensors").write_text("not arrays")
    status, text = command("check", tmp_path / f"{name}.safetensors")
    assert status == 2 and f"{name}.safetensors" in text


def test_a_file_of_any_name_answers_the_one_chosen_case(tmp_path, command):
    np.savez(tmp_path / "mine.npz", **run(parity.load_case(ADAM)))
    assert command("check", tmp_path / "mine.npz", "--case", ADAM)[0] == 0


def test_list(command):
    cases = json.loads(command("list", "--json", "--case", "table-*")[1])["cases"]
    assert [case["name"] for case in cases] == parity.case_names("table-*")
    assert "step4/weight/c_tiny" in command("list", "--case", ADAM)[1]
    assert TorchAdam.cure in command("list", "--mistakes")[1]


def test_export_replaces_a_different_file_only_when_asked(tmp_path, command):
    export = ("export", tmp_path, "--case", "wang-op-adam-*")
    assert command(*export)[0] == command(*export)[0] == 0
    target = tmp_path / f"{ADAM}.h5"
    target.write_text("mine")
    status, text = command(*export)
    assert status == 2 and "--overwrite" in text and target.read_text() == "mine"
    assert command(*export, "--overwrite")[0] == 0
    assert target.read_bytes() == (VECTORS / target.name).read_bytes()
    assert len(list(tmp_path.iterdir())) == 4


def test_a_case_is_recorded_for_a_configuration_on_real_data(tmp_path, command):
    cases = tmp_path / "cases"
    assert command("export", cases, "--steps", 2, "--config", "lambda=3", "k=2", *TINY)[0] == 0
    (case,) = map(parity.load_case, cases.iterdir())
    assert case.expected["step2/main/decoder/l2"].shape == (10, 784)
    assert 0.05 < case.inputs["step1/x"].mean() < 0.25  # MNIST is 13% ink
    np.savez(tmp_path / f"{case.name}.npz", **run(case))
    assert command("check", tmp_path, "--cases", cases)[0] == 0


def test_a_case_is_recorded_from_a_saved_run(tmp_path, command):
    config = methods.configure(method="invariant", hidden=6, latent=3, batch_size=5, device="cpu")
    schema = datasets.load(config).schema
    method = methods.build(config, schema.layouts)
    method.nets["encoder"].l1.b.array += 0.25  # so that these are not the seed's fresh weights
    model.Model(method, schema).save(tmp_path / "model.h5")
    assert command("export", tmp_path / "cases", "--run", tmp_path)[0] == 0
    (case,) = map(parity.load_case, (tmp_path / "cases").iterdir())
    assert case.settings["method"] == "invariant"
    assert (case.inputs["weight/encoder/l1/b"] == 0.25).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["check", "absent"], "absent"),
        (["check", "empty"], "answers.*empty"),
        (["check", f"{ADAM}.npz"], f"{ADAM}.npz.*HDF5"),
        (["check", "wang-op-adam-f32.npz"], f"f32.*{ADAM}"),
        (["check", VECTORS / f"{ADAM}.h5"], f"{ADAM}.h5.*case"),
        (["check", ".", "--cases", "empty"], "cases.*empty"),
        (["check", ".", "--declare", "sigma=std"], "sigma.*log_variance"),
        (["list", "--case", "wang-op-kl"], "wang-op-kl.*wang-op-kl-float"),
        (["export", f"{ADAM}.npz"], f"{ADAM}.npz"),
        (["export", "out", "--config", "lamda=1"], "lamda.*lambda"),
        (["export", "out", "--config", "lambda=-1"], "lambda"),
        (["export", "out", "--config", "lambda"], "SETTING=VALUE"),
        (["export", "out", "--config", "--steps", "0"], "--steps"),
        (["export", "out", "--run", "empty"], "empty"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, command, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    for name in (f"{ADAM}.npz", "wang-op-adam-f32.npz"):
        (tmp_path / name).write_text("not arrays")
    status, text = command(*arguments)
    assert status == 2 and text.startswith("error: ") and text.count("\n") == 1
    assert re.search(message, text)
