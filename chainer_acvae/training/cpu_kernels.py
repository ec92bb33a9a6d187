"""Makes OpenBLAS and NumPy take the kernels that a run recorded, where the processor has them."""

import os
import platform

import llvmlite.binding

from chainer_acvae.training.environment import Environment

# The instructions that each of OpenBLAS's x86 kernels needs. Without them it would crash.
NEEDS = {
    "Nehalem": "sse4.2",
    "Sandybridge": "avx",
    "Haswell": "avx2",
    "Zen": "avx2",
    "SkylakeX": "avx512vl",
    "Cooperlake": "avx512bf16",
    "SapphireRapids": "amx-bf16",
}
BLAS, NUMPY = "OPENBLAS_CORETYPE", "NPY_DISABLE_CPU_FEATURES"


def obstacle(recorded: Environment) -> str | None:
    """Why this processor cannot run the recorded kernels."""
    kernel = recorded.get("blas_kernel")
    if kernel in NEEDS and not llvmlite.binding.get_host_cpu_features().get(NEEDS[kernel]):
        return f"the {kernel} kernels need {NEEDS[kernel]}, which this {platform.machine()} lacks"
    return None


def variables_for(recorded: Environment, now: Environment) -> dict[str, str]:
    """The environment variables that have to change. Both libraries read them as they load."""
    if obstacle(recorded):
        return {}
    variables = {}
    if recorded.get("blas_kernel") in NEEDS.keys() - {now["blas_kernel"]}:
        variables[BLAS] = recorded["blas_kernel"]
    if recorded.get("simd", now["simd"]) != now["simd"]:
        had = recorded["simd"].split()
        disabled = os.environ.get(NUMPY, "").replace(",", " ").split()
        extra = {*now["simd"].split(), *disabled} - set(had)
        if recorded.get("numpy") != now["numpy"]:  # which may have other names for the same paths
            extra = {name for name in extra if _is_512(name) and not any(map(_is_512, had))}
        variables[NUMPY] = " ".join(sorted(extra))
    return {name: value for name, value in variables.items() if value != os.environ.get(name, "")}


def _is_512(feature: str) -> bool:
    return "AVX512" in feature or feature == "X86_V4"
