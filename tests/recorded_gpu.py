"""Stand-ins for CUPTI and for the timers' calls of CUDA. They replay what stored/cupti/record.py recorded on a card."""

import base64
import ctypes
import gzip
import json
import struct
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import torch

from farm.measuring.compat import torch_internals
from farm.measuring.cuda import cupti

RECORDED = json.loads(gzip.decompress((Path(__file__).parent / "stored/cupti/buffers.json.gz").read_bytes()))
USUAL_BUFFER_BYTES = 3_200_000
EVENTS_US = 40.0  # between any two events
GRAPH_MEMORY = 0x7000, 512  # address and size

# From CUPTI's headers, and not from the code under test.
_DEVICE_BUFFER_SIZE = 0
_MAX_LIMIT_REACHED = 12


def recordings_of(name):
    return RECORDED["calls"][name]["recordings"]


def cut_short(recording):
    """Without its last record, which is the mark that ends the last sample."""
    *whole, last = recording
    return [*whole, last | {"offsets": last["offsets"][:-1]}]


class Cupti:
    """Each ordinary flush hands over the next of `recordings`, through the callbacks that were registered."""

    def __init__(self):
        self.recordings = []
        self.callbacks = None
        self.enabled = set()
        self.attributes = {_DEVICE_BUFFER_SIZE: USUAL_BUFFER_BYTES}
        self._offsets = {}  # of the records in each buffer, by its address
        self._names = []  # kept alive, since records point to them

    @property
    def device_buffer_bytes(self):
        return self.attributes[_DEVICE_BUFFER_SIZE]

    def cuptiActivityRegisterCallbacks(self, request, complete):
        self.callbacks = request, complete

    def cuptiActivityRegisterTimestampCallback(self, clock):
        pass

    def cuptiActivityGetAttribute(self, attribute, size, value):
        value._obj.value = self.attributes[attribute]

    def cuptiActivitySetAttribute(self, attribute, size, value):
        self.attributes[attribute] = value._obj.value

    def cuptiActivityEnable(self, kind):
        self.enabled.add(kind)

    def cuptiActivityDisable(self, kind):
        self.enabled.remove(kind)

    def cuptiActivityFlushAll(self, is_forced):
        for buffer in [] if is_forced else self.recordings.pop(0):
            self._hand_over(buffer)

    def cuptiActivityGetNextRecord(self, address, filled, record):
        at = record._obj
        later = (address.value + offset for offset in self._offsets[address.value] if offset < filled.value)
        at.value = next((one for one in later if one > at.value), 0)
        return 0 if at.value else _MAX_LIMIT_REACHED

    def _hand_over(self, buffer):
        content = bytearray(base64.b64decode(buffer["bytes"]))
        for offset, name in buffer["names"].items():
            self._names.append(ctypes.create_string_buffer(name.encode()))
            struct.pack_into("<Q", content, int(offset), ctypes.addressof(self._names[-1]))
        request, complete = self.callbacks
        address, size, most_records = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
        request(ctypes.byref(address), ctypes.byref(size), ctypes.byref(most_records))
        assert len(content) <= size.value
        ctypes.memmove(address, bytes(content), len(content))
        kinds = {offset: struct.unpack_from("<I", content, offset)[0] for offset in buffer["offsets"]}
        self._offsets[address.value] = [offset for offset, kind in kinds.items() if kind in self.enabled]
        complete(None, 0, address, size, len(content))


class Gpu:
    """Stands in for StreamControl too, but around a real ActivityRecorder."""

    def __init__(self, monkeypatch):
        self.cupti = Cupti()
        self.hold_ended = iter(())  # for each call in turn, whether it outlasts the hold. After these, none does
        self.replays = 0
        self.poisoned = []
        monkeypatch.setattr(cupti, "_load_library", lambda: self.cupti)
        self.recorder = cupti.ActivityRecorder()
        event = SimpleNamespace(
            record=_ignore,
            synchronize=_ignore,
            query=lambda: next(self.hold_ended, False),
            elapsed_time=lambda end: EVENTS_US / 1e3,
        )
        graph = SimpleNamespace(capture_begin=_ignore, capture_end=_ignore, replay=self._replay)
        monkeypatch.setattr(torch.cuda, "Event", lambda **options: event)
        monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graph)
        monkeypatch.setattr(torch.cuda, "stream", nullcontext)
        monkeypatch.setattr(torch.cuda, "current_stream", _ignore)
        monkeypatch.setattr(torch.cuda, "graph_pool_handle", _ignore)
        monkeypatch.setattr("farm.measuring.timing.graphs._capturing_stream", _ignore)  # it would cache a stand-in
        monkeypatch.setattr(torch_internals, "synchronize", _ignore)
        monkeypatch.setattr(torch_internals, "refusing_to_synchronize", nullcontext)
        monkeypatch.setattr(torch_internals, "segments_of", lambda pool: [GRAPH_MEMORY])
        self.settle = self.open = self.close = _ignore
        self.holds = []  # the limit of each, and "released" after it

    def hold(self, limit_s, cache):
        self.holds.append(limit_s)

    def release(self):
        self.holds.append("released")

    def is_card_busy(self):
        return False

    def poison(self, address, size):
        self.poisoned.append((address, size))

    def _replay(self):
        self.replays += 1


class Call:
    """It launches nothing: its work is in the recordings."""

    has_lead_in = False
    result = ()

    def __init__(self):
        self.rebind = self.ready = self.run = self.restore_memory = self.lead_in = _ignore
        self.replayed = self.drop_result = _ignore


def _ignore(*arguments):
    pass
