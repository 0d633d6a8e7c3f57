"""Kernel families, each a library with autograd and a built-in benchmark."""
