"""Makes `torch.utils.cpp_extension` safe among workers that share a host and may be killed."""

import fcntl
import functools
import hashlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farm.measuring.compat.import_hooks import when_imported

VARIANT_ENVIRONMENT = "FARM_VARIANT_ENVIRONMENT"  # holds what a variant added, which may change a build
_MODULE = "torch.utils.cpp_extension"


@dataclass(frozen=True)
class Extension:
    """What a call of `load` or `load_inline` asks for."""

    function: Callable[..., Any]
    arguments: dict[str, Any]

    @property
    def folder(self) -> Path:
        return Path(self.arguments["build_directory"])

    def is_built(self) -> bool:
        return (self.folder / f"{self.arguments['name']}.so").exists()

    def load(self) -> Any:
        """Builds it first, if need be."""
        try:
            return self.function(**self.arguments)
        except Exception:  # or torch would skip the build next time, and report a missing file
            sys.modules[_MODULE].JIT_EXTENSION_VERSIONER.entries.pop(self.arguments["name"], None)
            raise

    def build_in_fork(self, capability: tuple[int, int] | None) -> None:
        if capability:
            build_for(capability)
        vars(sys.modules[_MODULE])["_import_module_from_library"] = lambda *_: None
        self.load()


def guard_builds(frozen: str | None, load: Callable[[Extension], Any] = Extension.load, is_quiet: bool = False) -> None:
    """torch's lock is a file's existence, so a killed build would hang every later one. This lock goes with its holder.

    torch also keeps one build for each name. Here each folder of `frozen` sources gets a place of its own, and in it,
    each set of arguments. `load` takes the calls that leave the place to torch. `is_quiet` overrides `verbose`, under
    which the compiler's message is printed and left out of the error.
    """
    if frozen is not None:
        shared = os.environ.get("TORCH_EXTENSIONS_DIR")
        own = Path(shared, Path(frozen).name) if shared else Path(frozen, ".extensions")
        os.environ["TORCH_EXTENSIONS_DIR"] = str(own / _target())
    when_imported(_MODULE, functools.partial(_change, load=load, is_quiet=is_quiet))


def build_for(capability: tuple[int, int]) -> None:
    """For a process that cannot ask the card. It gives nvcc the flags that torch would."""
    os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "{}.{}+PTX".format(*capability))


def _change(module: Any, load: Callable[[Extension], Any], is_quiet: bool) -> None:
    module.FileBaton.try_acquire, module.FileBaton.release = _acquire, _release
    first_by_name: dict[str, str] = {}

    def in_own_folder(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            if is_quiet:
                given.pop("verbose", None)
            if given.get("build_directory"):
                return function(**given)
            digest, name = _digest(given), given["name"]
            if first_by_name.setdefault(name, digest) != digest:  # a process can import one module of each name
                name = f"{name}_{digest}"
            (folder := Path(module._get_build_directory(given["name"], False), f"{name}-{digest}")).mkdir(exist_ok=True)
            return load(Extension(function, given | {"name": name, "build_directory": str(folder)}))

        return call

    module.load, module.load_inline = (in_own_folder(inspect.unwrap(one)) for one in (module.load, module.load_inline))


def _digest(arguments: dict[str, Any]) -> str:
    files = arguments.get("sources", ())
    contents = [Path(one).read_bytes() for one in ([files] if isinstance(files, str | Path) else files)]
    return hashlib.sha256(repr([sorted(arguments.items()), contents]).encode()).hexdigest()[:12]


def _target() -> str:
    """Builds for different interpreters, cards or variants would overwrite each other."""
    torch = importlib.import_module("torch")
    cards = sorted({torch.cuda.get_device_capability(card) for card in range(torch.cuda.device_count())})
    facts = [
        sys.implementation.cache_tag,
        torch.__file__,
        torch.__version__,
        cards,
        os.environ.get(VARIANT_ENVIRONMENT),
    ]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def _acquire(baton: Any) -> bool:
    """Whoever waited runs the build too, which finds nothing left to do, or finishes one that was cut short."""
    baton.fd = os.open(f"{baton.lock_file_path}.held", os.O_CREAT | os.O_RDWR)
    fcntl.flock(baton.fd, fcntl.LOCK_EX)
    return True


def _release(baton: Any) -> None:
    os.close(baton.fd)
