"""Runs Triton's real launchers on CPU tensors, over a CUDA driver that only notes what it is asked to launch.

It needs a process of its own, without TRITON_INTERPRET.
"""

import ctypes
import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.backends.nvidia import driver as nvidia

_PARAMETER = re.compile(r"\.param (?:\.align \d+ )?\.[a-z](\d+)[^,]*?_param_\d+(\[128\])?")
_LISTENER = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_longlong), ctypes.POINTER(ctypes.c_void_p))


class StandIn:
    """An H100 whose current device and stream a test may set."""

    def __init__(self):
        from farm_kernels import launching

        self.device = self.stream = 0
        self._folder = tempfile.TemporaryDirectory()
        self._library = _built(Path(self._folder.name))
        self._kernels = {}
        driver = nvidia.CudaDriver()
        driver.get_current_device, driver.get_current_stream = lambda: self.device, lambda device: self.stream
        driver.get_device_capability = lambda device: (9, 0)
        triton.runtime.driver.set_active(driver)
        triton.knobs.runtime.kernel_load_end_hook.add(self._note_kernel)
        launching.read_card = lambda device: launching.describe_card(9, 132, 227 * 1024)
        # The families then take the branches that they take on a card. A CPU tensor's device has the number -1.
        torch.Tensor.is_cuda = property(lambda tensor: True)
        torch.cuda.current_device, torch.cuda.is_current_stream_capturing = lambda: -1, lambda: False
        torch.mm = lambda left, right, out_dtype=None: left.mm(right).to(out_dtype or left.dtype)

    def _note_kernel(self, module, function, name, files, _hash):
        header = Path(files[f"{name}.ptx"]).read_text().partition(".entry")[2].partition(")")[0]
        self._kernels[function] = (
            name,
            [128 if is_map else int(bits) // 8 for bits, is_map in _PARAMETER.findall(header)],
        )

    def launches_of(self, compute, inputs):
        """Each launch as the driver got it. An address becomes a place in an input, an output or another tensor."""
        with self._listening() as (launches, addressed):
            outputs = compute(*inputs)
        given = [one for one in (*inputs, *outputs) if isinstance(one, torch.Tensor)]
        storages = [one.untyped_storage() for one in given + addressed]
        numbers = {}

        def place(value):
            for index, storage in enumerate(storages):
                if 0 <= (offset := value - storage.data_ptr()) < storage.nbytes():
                    owner = index if index < len(given) else f"other {numbers.setdefault(index, len(numbers))}"
                    return owner, storage.nbytes(), offset
            return value

        return [(name, settings, [place(word) for word in words]) for name, settings, words in launches]

    @contextmanager
    def _listening(self):
        launches, addressed, data_ptr = [], [], torch.Tensor.data_ptr

        @_LISTENER
        def note(settings, parameters):
            name, sizes = self._kernels[settings[0]]
            values = [ctypes.string_at(parameters[index], size) for index, size in enumerate(sizes)]
            words = [int.from_bytes(one[at : at + 8], "little") for one in values for at in range(0, len(one), 8)]
            launches.append((name, settings[:8], words))

        def keeping_alive(tensor):  # so that no two tensors have one address
            addressed.append(tensor)
            return data_ptr(tensor)

        self._library.listen_to_launches(note)
        try:
            with mock.patch.object(torch.Tensor, "data_ptr", keeping_alive):
                yield launches, addressed
        finally:
            self._library.listen_to_launches(None)


def _built(folder):
    library, source = folder / "libcuda.so.1", Path(__file__).with_name("stand_ins") / "libcuda.c"
    options = ["-shared", "-fPIC", f"-I{nvidia.include_dirs[0]}", f"-Wl,-soname,{library.name}"]
    subprocess.run([os.environ.get("CC", "cc"), *options, source, "-o", library], check=True)
    os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
    return ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
