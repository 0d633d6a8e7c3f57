"""Notes what a measuring process reads, so that a later run can tell whether its results still hold.

Python's audit hook sees every import and every file that is opened through Python, whenever that happens. The
process's memory map adds native libraries, and ninja's log adds what a compiler included. Testing for a file and
following a link raise no audit event, so those functions of `os` are wrapped.
"""

import functools
import itertools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

from farm.adapters import compiler_pool
from farm.adapters.modules import LOADED_FIRST
from farm.library_paths import is_installed, is_standard
from farm_workers.processes import ninja_log
from farm_workers.processes.dependencies import Kind, Read, stamp_of, status_of

_OF_THE_SYSTEM = re.compile("/(proc|sys|dev(?!/shm/))/")
_CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")
_USUAL_CACHES = ("/.triton/cache/", "/.cache/torch_extensions/")  # torch.compile sets its variable itself
_OPENS_UNSEEN = re.compile(
    rb"\b(?:safetensors|pyarrow|polars|duckdb|sqlite3|h5py|cv2|onnxruntime|multiprocessing|DataLoader"
    rb"|from_file|from_pretrained|read_parquet|jit\.load)\b"
)
_OF_THE_DRIVER = re.compile(r"/lib(cuda\.so|nvidia-)|/\.nv/")
_PASSED_ON_AT_ONCE = 200
_STARTS = ("subprocess.Popen", "os.system", "os.fork", "os.posix_spawn", "os.exec")


class Reads:
    """From when it is made to the end of the process. `package` is the user's own, even where it is installed."""

    def __init__(self, package: str) -> None:
        self.on_read: Callable[[Kind, str], None] = lambda kind, name: None
        self._own = (f"-packages/{package}/", f"-packages/{package}.py")
        libraries = [path + "/" for name in LOADED_FIRST for path in getattr(sys.modules.get(name), "__path__", ())]
        self._libraries, self._by_version = tuple(libraries), tuple(filter(is_installed, libraries))
        self._stamps: dict[tuple[Kind, str], int | None] = {}
        self._unreported: list[Read] = []
        self._pass_on: Callable[[], None] = lambda: None
        self._made: set[str] = set()  # what this process wrote follows from what it read
        self._temporary: set[str] = set()  # files and folders, which its libraries' programs write to as well
        self._mapped, self._loaded, self._searched = _mapped_files(), set[str](), set[str]()
        self._tested_in_step: set[str | bytes] = set()  # so that a timed call pays for a test only once
        self._is_paused = self._has_searched = self._has_loaded = False
        for name in ("torch", "triton"):
            if not all(map(is_installed, getattr(sys.modules.get(name), "__path__", ()))):
                self._note("unknown", f"{name} runs from a checkout, so its version does not tell its code")
        for file in _imported_at_start_up():
            if self._is_own(file) and self._counts(file):
                self._note("start-up", file, stamp_of(file))
        handlers: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "os.stat": self._tested,
            "os.access": self._tested,
            "os.readlink": self._link_followed,
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "tempfile.mkstemp": self._temporary.add,
            "tempfile.mkdtemp": self._temporary.add,
            "import": self._imported,
            "ctypes.dlopen": self._library_opened,
            "socket.connect": self._connected,
            **dict.fromkeys(_STARTS, self._started),
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers and not self._is_paused:  # even id() is an event, so the others must cost little
                try:
                    handlers[event](*arguments)
                except Exception as error:  # it would otherwise be raised in the user's code
                    self._note("unknown", f"farm could not follow {event}: {error}")

        sys.addaudithook(hook)
        for name in ("stat", "access", "readlink"):
            _watch(name, hook)

    def take_new(self) -> list[Read]:
        """What was read since this was last called."""
        if self._has_searched or self._has_loaded:
            with self.paused():
                try:
                    self._note_searched_folders()
                    if self._has_loaded:  # the map takes milliseconds to read
                        self._note_native_code()
                except (OSError, ValueError) as error:
                    self._note("unknown", f"farm could not tell what was built or loaded: {error}")
            self._has_searched = self._has_loaded = False
        self._tested_in_step.clear()
        new, self._unreported = self._unreported, []
        return new

    @contextmanager
    def passed_on(self, receive: Callable[[list[Read]], None]) -> Iterator[None]:
        """Inside, what this thread reads need not wait for `take_new`, so the worker can hash it meanwhile."""
        own = os.getpid(), threading.get_ident()

        def pass_on() -> None:
            if len(self._unreported) >= _PASSED_ON_AT_ONCE and (os.getpid(), threading.get_ident()) == own:
                new, self._unreported = self._unreported, []
                receive(new)

        self._pass_on = pass_on
        try:
            yield
        finally:
            self._pass_on = lambda: None

    def note_imported(self, files: Iterable[str]) -> None:
        """By the fork server."""
        for file in files:
            self._note_file(file)

    def refresh_modules(self) -> None:
        """The user's modules are about to be imported again, as they are now."""
        for kind, path in [key for key in self._stamps if key[0] == "file" and key[1].endswith(".py")]:
            if self._stamps[kind, path] != stamp_of(path):
                del self._stamps[kind, path]
                self._note_file(path)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def _opened(self, name: Any, mode: str | None, flags: int) -> None:
        if isinstance(name, int):
            return
        path = self._absolute(name)
        if flags & (os.O_TRUNC | os.O_EXCL):
            self._made.add(path)
        elif mode is None and self._is_own(caller := _caller()) and self._counts(path) and Path(path).is_dir():
            self._note("unknown", f"{caller} opened a folder, and farm cannot tell which files it reads through that")
        elif flags & os.O_ACCMODE != os.O_WRONLY:
            if path.endswith(".pyc"):
                with suppress(ValueError):  # it lies neither in __pycache__ nor under PYTHONPYCACHEPREFIX
                    path = self._absolute(source_from_cache(os.fsdecode(name)))
            self._has_searched |= path.endswith(".py")
            self._note_file(path)

    def _tested(self, name: Any) -> None:
        """Libraries test for many files that make no difference, such as those of a traceback."""
        if (key := os.fspath(name)) not in self._tested_in_step and self._is_own(_caller()):
            self._tested_in_step.add(key)
            self._link_followed(name)

    def _link_followed(self, name: Any) -> None:
        if self._counts(path := self._absolute(name)):
            self._note("status", path, status_of(path))

    def _listed(self, name: Any) -> None:
        if isinstance(name, int) or not self._counts((path := self._absolute(name or ".")) + "/"):
            return
        self._has_searched = True
        # The import system and importlib.metadata list folders too, but care only for modules.
        is_searched = path in sys.path or path in sys.path_importer_cache
        if not is_searched or self._is_own(_caller()):
            self._note("folder", path, stamp_of(path))

    def _imported(self, _name: str, extension: str | None, *_: object) -> None:
        self._has_searched = True
        if extension and (self._counts(extension) or ninja_log.has_built(Path(extension).parent)):
            self._note_file(self._absolute(extension))
            self._has_loaded |= not is_installed(extension)

    def _library_opened(self, name: object) -> None:
        self._has_loaded |= str(name) not in self._loaded
        self._loaded.add(str(name))

    def _connected(self, _: object, address: object) -> None:
        if isinstance(address, tuple) or self._is_own(_caller()):
            self._note("unknown", "it connected to a server")

    def _started(self, *_: object) -> None:
        """A library's own programs, such as Triton's assembler, are covered by its version."""
        if self._is_own(caller := _caller()) and caller != compiler_pool.__file__:
            self._note("unknown", f"{caller} started a process")

    def _note_searched_folders(self) -> None:
        """A new module in one could be found in place of another, or of none."""
        for folder in {*sys.path, *sys.path_importer_cache} - self._searched:
            self._searched.add(folder)
            if not is_installed(path := os.path.abspath(folder)) and self._counts(f"{path}/"):  # noqa: PTH100
                self._note("modules", path)

    def _note_native_code(self) -> None:
        known, self._mapped = self._mapped, _mapped_files()
        for path in (one for one in self._mapped - known if not is_installed(one) and not _OF_THE_DRIVER.search(one)):
            if ninja_log.has_built(folder := Path(path).parent):
                for program in ninja_log.compilers(folder):
                    self._note("program", program)
                for source in ninja_log.sources(folder):
                    self._note_file(source)
            self._note_file(path)

    def _note_file(self, path: str) -> None:
        if not self._counts(path) or not self._note("file", path, stamp := stamp_of(path)):
            return
        is_own_code = stamp and path.endswith(".py") and self._is_own(path)
        if is_own_code and (reader := _OPENS_UNSEEN.search(Path(path).read_bytes())):
            self._note("unknown", f"{path} uses {reader[0].decode()}, which opens files where farm cannot see it")

    def _note(self, kind: Kind, name: str, stamp: int | None = None) -> bool:
        """Returns whether it is new."""
        if not name.isprintable():  # it may not be UTF-8
            kind, name, stamp = "unknown", f"{name!a} cannot be stored", None
        if is_new := (kind, name) not in self._stamps:
            self._stamps[kind, name] = stamp
            self._unreported.append(Read(kind, name, stamp))
            self.on_read(kind, name)
            self._pass_on()
        elif self._stamps[kind, name] != stamp:
            self._note("unknown", f"{name} changed while it was in use")
        return is_new

    def _counts(self, path: str) -> bool:
        """Not what a version covers, nor what was generated from the rest."""
        if _OF_THE_SYSTEM.match(path) or path.startswith(self._by_version) or is_standard(path):
            return False
        if path in self._made or (_is_in_a_cache(path) and not self._is_own(_caller())):
            return False
        return not self._temporary or self._temporary.isdisjoint([*_with_parents(path), path.rpartition(".")[0]])

    def _is_own(self, file: str) -> bool:
        is_named = self._own[0] in file or file.endswith(self._own[1])
        return not file.startswith(self._libraries) and (is_named or not is_installed(file))

    def _absolute(self, name: Any) -> str:
        if not (path := os.fsdecode(name)).startswith("/"):
            self._note("cwd", "")
        if ".." in path.split("/"):  # from the root, so that the links on the way have no such part
            return os.path.realpath(Path(path).absolute())
        return os.path.abspath(path)  # noqa: PTH100


def _watch(name: str, hook: Callable[[str, tuple[Any, ...]], None]) -> None:
    """Gives a function of `os` the audit event that it lacks."""
    function, event = getattr(os, name), f"os.{name}"

    @functools.wraps(function)
    def watched(path: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(path, str | bytes | os.PathLike):
            hook(event, (path,))
        return function(path, *arguments, **options)

    setattr(os, name, unbound := staticmethod(watched))  # like a built-in, it does not become a method in a class
    for able in (os.supports_dir_fd, os.supports_effective_ids, os.supports_fd, os.supports_follow_symlinks):
        able.update([unbound] * (function in able))  # shutil looks its functions up in these


def _imported_at_start_up() -> list[str]:
    """By sitecustomize and .pth files, before any hook. A module goes last in sys.modules when its import ends."""
    names = itertools.takewhile(lambda name: name != "site", list(sys.modules))
    files = (getattr(sys.modules[name], "__dict__", {}).get("__file__") for name in names)
    return [file for file in files if isinstance(file, str) and file.startswith("/")]


def _is_in_a_cache(path: str) -> bool:
    """A cache that is set to a folder with the user's modules in it, such as /tmp, does not count as one."""
    caches = (f"{os.path.abspath(one)}/" for one in map(os.environ.get, _CACHES) if one)  # noqa: PTH100
    return any(name in path for name in _USUAL_CACHES) or any(
        path.startswith(cache) and not any(f"{folder}/".startswith(cache) for folder in sys.path) for cache in caches
    )


def _mapped_files() -> set[str]:
    lines = Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines()
    return {line[line.index("/") :] for line in lines if "/" in line and not line.endswith(" (deleted)")}


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _caller() -> str:
    """The file of the nearest frame outside the standard library. For an import, or between steps, it is farm's."""
    frame: FrameType | None = sys._getframe()
    is_nearest = True
    while frame:
        file, frame = frame.f_code.co_filename, frame.f_back  # once, since that is an audit event too
        if is_nearest and file == __file__:
            continue
        if is_nearest and file.startswith("<frozen importlib"):
            return __file__
        if not is_standard(file):
            return file
        is_nearest = False
    return "a thread"
