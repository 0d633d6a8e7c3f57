"""Plain matrix products on Hopper, in CUDA C++, whose tiles need not be powers of two."""
