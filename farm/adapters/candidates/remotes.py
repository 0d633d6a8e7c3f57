"""The sandboxes of one group. They share the card with the measuring process, and so its memory."""

import time
from collections.abc import Sequence

from farm.adapters.candidates.remote import RemoteFunction, Setting
from farm.api import Skip
from farm.measuring.cuda.scrubbing import Scrubbing
from farm.measuring.protocol import Failure

_IDLE_BYTES = 2**30  # at most, of a sandbox that has only started CUDA
_ROOM_FOR_CALLS, _ROOM_FOR_CHECKS = 6, 3  # times the shared memory; the first is for the candidate in hand too


class Remotes:
    def __init__(self, setting: Setting, expected: Sequence[str | None]) -> None:
        self._setting, self._device = setting, setting.device
        self._waiting = list(expected)
        self._by_name: dict[str | None, RemoteFunction | Failure | Skip] = {}
        self._in_hand: set[str | None] = set()
        self._is_on_gpu = self._device.torch_device.type == "cuda"
        self._is_tight = self._is_on_gpu and self._spare_bytes() < 16 * _IDLE_BYTES

    def __len__(self) -> int:
        return sum(isinstance(one, RemoteFunction) for one in self._by_name.values())

    def get(self, name: str | None) -> RemoteFunction:
        """Starting CUDA takes a while and disturbs the card, so as many as fit start together, with nothing timed.

        On a CPU each starts in its turn, or the host's workers would all want its cores at once.
        """
        if name not in self._by_name:
            self._free_own_memory()
            more = max(self._spare_bytes() // _IDLE_BYTES, 0) if self._is_on_gpu else 0
            names = dict.fromkeys([name, *self._waiting[:more]])
            self._waiting = [one for one in self._waiting if one not in names]
            started = {one: RemoteFunction(self._setting, one) for one in names}
            self._by_name |= {one: _opened(remote) for one, remote in started.items()}
        if isinstance(found := self._by_name[name], Exception):
            raise found
        return found

    def leave_room(self, name: str) -> None:
        """After a step. What one process keeps in torch's cache, the others cannot have."""
        if self._is_tight and not self._can_keep_caches(name):
            if isinstance(remote := self._by_name.get(name), RemoteFunction):
                remote.release_memory()
            self._free_own_memory()
        self._in_hand.add(name)
        self._device.wait_for_scrubbing()

    def end(self, name: str | None) -> None:
        self._waiting = [one for one in self._waiting if one != name]
        self._in_hand.discard(name)
        if isinstance(remote := self._by_name.pop(name, None), RemoteFunction):
            before = self._device.free_bytes()
            remote.close()
            if before is not None:
                time.sleep(Scrubbing().seconds_for(max((self._device.free_bytes() or 0) - before, 0)))

    def _can_keep_caches(self, name: str) -> bool:
        """A lone candidate gets all that is free for its first call, and its cache then holds what later ones need."""
        left = (self._device.free_bytes() or 0) + self._device.cached_bytes()
        return self._in_hand == {name} and left >= _ROOM_FOR_CHECKS * self._setting.shared.size

    def _free_own_memory(self) -> None:
        if self._is_tight:
            self._device.release_memory(keep_some=False)
            self._device.wait_for_scrubbing()

    def _spare_bytes(self) -> int:
        return (self._device.free_bytes() or 0) - _ROOM_FOR_CALLS * self._setting.shared.size


def _opened(remote: RemoteFunction) -> RemoteFunction | Failure | Skip:
    try:
        remote.wait_until_open()
    except (Failure, Skip) as problem:
        remote.close()
        return problem.with_traceback(None)
    return remote
