"""Writes the Triton statements that load an operand's tiles, by whichever means its plan names."""

from collections.abc import Sequence

from farm_kernels.einsum.addressing import Address, Source, Track, coordinates, lanes
from farm_kernels.einsum.tiles import Access, Means, Side, length


class Loader:
    """Loads a [first, second] tile of an operand, where one of the two sides moves with the loop."""

    def __init__(self, source: Source, name: str, access: Access, first: Side, second: Side) -> None:
        self._source, self._name, self._access = source, name, access
        # Triton finds the direction of vectors itself, and before Hopper does not pipeline them past a transposition.
        self._transposes = access.is_transposed and access.means != Means.VECTORS
        self._slow, self._fast = (second, first) if self._transposes else (first, second)
        self._tracks: list[Track] = []
        self._entries: list[str] = []
        self.is_realigned = access.means == Means.REALIGNED
        realigned = next(axis for axis in access.view.axes if axis.stride == 1) if self.is_realigned else None
        self._address = Address(source, name, access.view, realigned)

    def add(self, tracks: Sequence[Track]) -> None:
        """Takes the batch, or all of one side."""
        if self._access.means == Means.ENGINE:
            self._tracks += tracks
        else:
            self._address.add(self._lanes(tracks))

    def load(self) -> str:
        slow, fast = length(self._slow), length(self._fast)
        if self._access.means == Means.ENGINE:
            place = ", ".join(coordinates(self._source, self._access, self._tracks))
            shape = f".reshape({slow:d}, {fast:d})" if len(self._access.box) > 2 else ""
            return self._tile(f"{self._name}.load([{place}]){shape}")
        return self._tile(self._address.load(slow, fast))

    # In place of the last `add` and `load`, a tile can be taken in three stages, each a turn of the loop apart.

    def look_up(self, tracks: Sequence[Track]) -> None:
        entries = self._address.entries(self._lanes(tracks))
        self._entries = [self._source.let(f"{self._name}_next{number}", one) for number, one in enumerate(entries)]

    def fetch(self, tracks: Sequence[Track], condition: str | None = None) -> None:
        address = self._address.branch()
        address.add(self._lanes(tracks), self._entries)
        if condition:
            address.only_if(condition)
        self._source.let(f"{self._name}_fetched", address.load(length(self._slow), length(self._fast)))

    def take_fetched(self) -> str:
        return self._tile(f"{self._name}_fetched")

    def _lanes(self, tracks: Sequence[Track]) -> list[Track]:
        is_fast = any(track.span is span for track in tracks for span in self._fast)
        # A realigned tile is loaded as words, each of which has the index of its vector's first element.
        by_words = is_fast and self.is_realigned
        lane = f"(tl.arange(0, {length(self._fast) // 2:d}) // 4 * 8)" if by_words else None
        return lanes(self._source, self._name, tracks, is_fast, lane)

    def _tile(self, loaded: str) -> str:
        if self.is_realigned:
            loaded = f"realign({loaded}, {self._name}.dtype.element_ty)"
        return self._source.let(f"{self._name}_tile", f"tl.trans({loaded})" if self._transposes else loaded)
