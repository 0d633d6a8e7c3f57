"""Runs kernels that are written on hopper.cuh with no GPU, on stand_ins/hopper.cpp."""

import ctypes
import functools
import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch

from farm_kernels.cuda import hopper, nvrtc
from machine_code import disassembled

MODEL = Path(__file__).with_name("stand_ins") / "hopper.cpp"

needs_nvrtc = pytest.mark.skipif(not importlib.util.find_spec("cuda"), reason="needs torch's CUDA wheels")


def use_hopper_or_its_model(monkeypatch):
    if torch.cuda.is_available():
        if torch.cuda.get_device_capability() != (9, 0):
            pytest.skip("needs a Hopper card")
        torch.empty(1, device="cuda")  # makes a context, which tests on meta tensors would lack
        return
    if not shutil.which("g++"):
        pytest.skip("needs a GPU or g++")
    monkeypatch.setattr(nvrtc, "launch", _launch)
    monkeypatch.setattr(nvrtc, "clusters_at_once", lambda size: 120 // size)
    monkeypatch.setattr(nvrtc, "tensor_map", _tensor_map)


def machine_code_of(text):
    return disassembled(nvrtc.compile_cubin(text, (), (9, 0)))


def _launch(text, definitions, name, blocks, threads, given, shared_bytes):
    assert shared_bytes <= 227 * 1024
    failure = _built(text, name)(blocks, threads, ctypes.byref(given), ctypes.sizeof(given))
    assert failure is None, failure


def _tensor_map(address, layout):
    assert not any(one % 16 for one in (address, *(stride * layout.itemsize for stride in layout.strides[:-1])))
    axes = [(*reversed(part), 1, 1)[:4] for part in (layout.shape, layout.strides, layout.box)]
    return nvrtc.TENSOR_MAP(address, layout.itemsize, *axes[0], *axes[1], *axes[2])


@functools.cache
def _built(text, name):
    definitions, kernel = text.partition(hopper.INSTRUCTIONS)[0], text.partition(hopper.STAGING)[2]
    cluster = "CLUSTER" if "__cluster_dims__" in kernel else 1
    entry = f"""
        extern "C" const char* launch(unsigned blocks, unsigned threads, const void* given, unsigned bytes) {{
            return launch_on_cpu({name}, blocks, threads, {cluster}, given, bytes);
        }}"""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.so")
        command = [
            "g++",
            "-std=c++17",
            "-O1",
            "-fno-strict-aliasing",
            "-Wno-psabi",
            "-shared",
            "-fPIC",
            "-xc++",
            "-",
            "-o",
            path,
        ]
        subprocess.run(
            command, input=definitions + MODEL.read_text() + hopper.STAGING + kernel + entry, text=True, check=True
        )
        launch = ctypes.CDLL(path).launch
    launch.restype = ctypes.c_char_p
    return launch
