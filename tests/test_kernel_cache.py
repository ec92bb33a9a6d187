"""Numba's cache lies in a home folder that several machines share, and that may fill up."""

import os
import subprocess
import sys

import numba
import pytest

from chainer_acvae.engines.kernels.compiled import loop


def compiled():
    def double(x):
        return 2 * x

    return loop(double)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [0, 0.5], ids=["empty", "truncated"])
def test_a_damaged_file_is_compiled_again(tmp_path, monkeypatch, suffix, share):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert compiled()(3) == 6
    (file,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(file, int(share * file.stat().st_size))
    for hits in 0, 1:
        function = compiled()
        assert function(4) == 8 and len(function.stats.cache_hits) == hits


@pytest.mark.slow
def test_two_processors_share_no_file(tmp_path, request):
    script = "from tests.test_kernel_cache import compiled; compiled()(3)"
    for processor in {}, {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}:
        variables = os.environ | processor | {"NUMBA_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", script]
        subprocess.run(command, env=variables, cwd=request.config.rootpath, check=True)
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
