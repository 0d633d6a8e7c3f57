"""What the kernels in CUDA C++ share."""
