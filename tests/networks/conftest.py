import numpy as np
import onnxruntime
import pytest

OFFSETS, SCALES = np.array([[0], [1000]]), np.array([[1], [50]])


def windows(rows=120, steps=21, seed=0):
    """y is a frequency and s an offset. The phase is random, and the channels' units differ."""
    rng = np.random.default_rng(seed)
    s, y = rng.integers(2, size=(2, rows))
    waves = np.sin((0.5 + y[:, None, None]) * np.arange(steps) + rng.uniform(0, 7, (rows, 2, 1)))
    x = waves + s[:, None, None] + 0.1 * rng.standard_normal(waves.shape)
    return {"x": x * SCALES + OFFSETS, "s": s, "y": y}


@pytest.fixture(scope="session")
def signals(tmp_path_factory):
    np.savez(file := tmp_path_factory.mktemp("signals") / "windows.npz", **windows())
    return file


@pytest.fixture(scope="session")
def tiny():
    return {"hidden": 8, "latent": 3, "epochs": 2, "batch_size": 32, "threads": 1, "device": "cpu"}


@pytest.fixture(autouse=True)
def no_curves(monkeypatch):
    """Drawing them would take most of these tests' time."""
    from matplotlib.figure import Figure

    monkeypatch.setattr("chainer_acvae.figures.run.curves", lambda *_: Figure((1, 1)))


@pytest.fixture(scope="session")
def run_onnx():
    def run(path, **given):
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        types = {"tensor(float)": "float32", "tensor(double)": "float64"}
        feed = {
            each.name: given[each.name].astype(types[each.type]) for each in session.get_inputs()
        }
        return dict(
            zip([o.name for o in session.get_outputs()], session.run(None, feed), strict=True)
        )

    return run
