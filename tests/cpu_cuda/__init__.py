"""Real CuPy, with real values, on a CPU. It needs x86-64 Linux, g++ and requirements.txt here.

    python -m tests.cpu_cuda SCRIPT|-m MODULE ...

CuPy's host code is its own, g++ compiles every kernel, and NumPy stands in for cuBLAS. Child
processes get the same devices. docs/gpu.md says what this can and cannot show.

    CPU_CUDA_DEVICES=2      the number of devices; 1 by default
    CPU_CUDA_FULL=0,1       these have no memory left
    CPU_CUDA_EXCLUSIVE=DIR  one process at a time may use a device; the locks are kept in DIR
    CPU_CUDA_NVRTC=1        NVRTC also compiles every kernel, for compute capability 9.0
"""
