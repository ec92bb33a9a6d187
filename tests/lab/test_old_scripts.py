"""Chainer's own functions under core/compat.py, and scripts that run unedited."""

import subprocess
import sys

import numpy as np
import pytest

from chainer_acvae.__main__ import main
from chainer_acvae.core import F, chainer


def test_resize_images():
    x = chainer.Variable(np.array([[[[0, 3]]]], "float32"))
    y = F.resize_images(x, (1, 4))
    F.sum(y).backward()
    np.testing.assert_allclose(y.array.ravel(), [0, 1, 2, 3], rtol=1e-6)
    np.testing.assert_allclose(x.grad.ravel(), [2, 2], rtol=1e-6)


def test_the_gradient_of_as_strided():
    x = chainer.Variable(np.zeros(4))
    F.sum(F.as_strided(x, (3, 2), (1, 1))).backward()
    assert x.grad.tolist() == [1, 2, 2, 1]


def test_a_categorical_distribution():
    distribution = chainer.distributions.Categorical(np.array([[0.2, 0.8], [0.6, 0.4]]))
    np.testing.assert_allclose(distribution.log_prob(np.array([1, 0])).array, np.log([0.8, 0.6]))


def test_gradient_check():
    from chainer import gradient_check

    x = np.array([1.0, 2.0])
    (slope,) = gradient_check.numerical_grad(lambda: (x**2,), (x,), (np.ones(2),))
    np.testing.assert_allclose(slope, [2, 4])


def test_importing_the_package_leaves_numpy_alone():
    assert not {"float", "sctypes"} & vars(np).keys()


def test_a_script_that_is_absent(capsys):
    assert main(["absent.py"]) == 2
    assert "absent.py" in capsys.readouterr().err


SCRIPT = """
import multiprocessing, sys
import numpy as np
import chainer
from chainer.links import caffe
import neighbour

HALF = np.float(0.5)

def double(x):
    return float(chainer.functions.sum(np.array([x, x], np.float)).data)

if __name__ == "__main__":
    train, test = chainer.datasets.get_mnist()
    print(len(train), len(test), train[0][0].shape, *[int(test[n][1]) for n in range(4)])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply_async(double, [HALF]).get(60), neighbour.NAME, *sys.argv[1:])
    sys.exit(3)
"""


@pytest.mark.slow
def test_an_old_script_runs_unedited(tmp_path):
    (script := tmp_path / "old.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").write_text("NAME = 'beside'")
    command = [sys.executable, "-m", "chainer_acvae", script, "--gpu", "-1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["60000 10000 (784,) 7 2 1 0", "1.0 beside --gpu -1"], (
        done.stderr
    )
    assert done.returncode == 3
