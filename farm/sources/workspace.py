"""A private copy of a script's frozen sources, in which it runs, and what it printed and wrote there.

The submitter's absolute paths are repeated under it, so a relative path leads where it would have led there.
"""

import os
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from farm.adapters.modules import Location
from farm.host.secrets import text_without_secrets
from farm.records import Source
from farm.sources.bundle import MAX_BUNDLE_BYTES, Bundle, contents_of, pack
from farm.sources.resolve import location_of, origin_of

PRINTED, WRITTEN = "printed", "written"  # in a bundle of output: a file, and a folder that stands for `/`

_MOST_PRINTED = 4 * 2**20
_LONG_AGO = 10**9


class Workspace:
    def __init__(self, folder: Path, source: Source, variables: Iterable[tuple[str, str]]) -> None:
        assert source.invocation
        self._folder, self._source, self._invocation = folder, source, source.invocation
        self._variables = list(variables)
        self.log, self._root = folder / PRINTED, folder / WRITTEN
        self._copied: dict[Path, tuple[int, int]] = {}
        self._top = self._inside(origin_of(source))

    @property
    def location(self) -> Location:
        directory = self._inside(self._invocation.directory)
        return replace(location_of(self._source, str(self._top)), directory=str(directory))

    def make(self, frozen: Bundle) -> None:
        """Nothing is left of an earlier attempt, so a file that the script appends to has each line once."""
        self.remove()
        for name, content in contents_of(frozen).items():
            (self._top / name).parent.mkdir(parents=True, exist_ok=True)
            (self._top / name).write_bytes(content)
            os.utime(
                self._top / name, (_LONG_AGO, _LONG_AGO)
            )  # so that neither ninja nor `pack_output` takes it for new
        for folder in (self._invocation.directory, *self._invocation.folders):
            self._inside(folder).mkdir(parents=True, exist_ok=True)
        self._copied = self._files()
        self.log.touch()

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def as_submitted(self, text: str) -> str:
        """With the submitter's paths, and without secrets."""
        return text_without_secrets(text.replace(str(self._root), ""), self._variables, self._invocation.arguments)

    def pack_output(self) -> Bundle:
        """Where its files are too large together, the largest are left out, and what it printed says so."""
        printed, room = self.printed(), MAX_BUNDLE_BYTES - 4 * _MOST_PRINTED
        contents = {}
        for file, (size, _) in sorted(self._files().items() - self._copied.items(), key=lambda item: item[1]):
            name = file.relative_to(self._folder).as_posix().encode(errors="replace").decode()
            if (room := room - size) >= 0:
                contents[name] = file.read_bytes()
            else:
                printed += (
                    f"\nfarm: {file.name} is too large to bring back; write it to a path that the workers share\n"
                )
        return pack(contents | {PRINTED: printed.encode(errors="replace")})

    def printed(self) -> str:
        with self.log.open("rb") as file:
            start = file.read(_MOST_PRINTED // 2)
            skipped = file.seek(max(len(start), self.log.stat().st_size - _MOST_PRINTED // 2)) - len(start)
            gap = f"\nfarm: {skipped:,} bytes of output are left out here\n".encode() if skipped else b""
            return self.as_submitted((start + gap + file.read(_MOST_PRINTED // 2)).decode(errors="replace"))

    def _files(self) -> dict[Path, tuple[int, int]]:
        found = {}
        for parent, folders, names in os.walk(self._root):
            folders[:] = [name for name in folders if name != "__pycache__"]
            for file in (Path(parent, name) for name in names):
                if file.is_file() and not file.is_symlink():
                    found[file] = (status := file.stat()).st_size, status.st_mtime_ns
        return found

    def _inside(self, path: str | Path) -> Path:
        return self._root / os.path.normpath(Path("/", path)).lstrip("/")
