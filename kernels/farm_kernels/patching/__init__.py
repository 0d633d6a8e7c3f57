"""Puts our kernels into the layers of a model. Each kind of layer has a module, and swapping.py applies them."""
