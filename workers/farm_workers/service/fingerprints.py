"""A fingerprint is a hash of everything on a worker that could change a result, apart from the case's own settings.

Its dependencies are the names of what the measuring process read. From those, any worker can work out the fingerprint
that the result would have there and now, without running the benchmark.
"""

import hashlib
import logging
import re
import sys
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

import farm
import farm_workers
from farm.host.gpus import Gpu
from farm.measuring.protocol import Versions
from farm.records import Measure
from farm.sources.bundle import Bundle, checksums_of
from farm.sources.setups.prepared import Prepared
from farm_workers.processes.dependencies import stamp_of, status_of
from farm_workers.processes.environment import environment_for
from farm_workers.processes.handle import MeasuringProcess
from farm_workers.service.file_states import State, installation, state_of

_FROZEN = "$SOURCES"  # in a name, for the folder of the frozen sources
_READ_BY_PYTHON = (".py", ".toml", ".md", ".rst")
_OF_LIBRARIES = re.compile(
    r"TRITON|TORCH|PYTORCH|INDUCTOR|ATEN_|CUDA|CUBLAS|CUDNN|NVIDIA_TF32|NVCC|NVPTX|PTXAS|MLIR|LLVM|DISABLE_|OMP_|MKL_"
    r"|OPENBLAS|MALLOC|GLIBC|LD_|PYTHON|(CC|CXX|CPATH|HOME)$"
)
_MAKES_NO_DIFFERENCE = re.compile(r"CUDA_VISIBLE_DEVICES|FARM_HOME|\w+_(CACHE|EXTENSIONS)_DIR")
_OF_THE_SESSION = re.compile(  # these differ from one shell or job to the next
    r"(FARM|SSH|XDG|DBUS|TMUX|TERM|VSCODE|SLURM|PBS|GITHUB|RUNNER|ACTIONS|CI|BUILDKITE)(_\w*)?|_|(OLD)?PWD|SHLVL|HOSTNAME"
)
_STAMPS = {"file": stamp_of, "start-up": stamp_of, "folder": stamp_of, "status": status_of}

# An environment's path stands for the interpreter below it, so its versions are known without starting a process.
_Packages = Versions | Prepared | None

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    dependencies: list[str]  # each is "kind:name"


@dataclass
class _Followed:
    """What one process has read, as each was at the time."""

    states: dict[str, State] = field(default_factory=dict)
    is_known: bool = True
    fingerprints: dict[bool, Fingerprint] = field(default_factory=dict)  # by whether the CPU counts


class Fingerprints:
    def __init__(self, gpu: Gpu | None, driver_version: str | None) -> None:
        self._gpu, self._variables = gpu, environment_for(gpu, None)
        self._followed: WeakKeyDictionary[MeasuringProcess, _Followed] = WeakKeyDictionary()
        self._bundles: dict[str | None, str] = {None: ""}
        # The fork server keeps what it loaded when the worker started, whatever has been installed since.
        self._installed_at_start, self._started_ns = installation(sys.path), time.time_ns()
        own = (file for one in (farm, farm_workers) for file in sorted(Path(one.__path__[0]).rglob("*.py")))
        self._constant = [gpu and gpu.name, driver_version, [_hash(file.read_bytes()) for file in own]]
        self._cpu = re.findall(r"(?m)^(?:model name|CPU part)\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]

    def note_bundle(self, bundle: Bundle, folder: str) -> None:
        """Compilers and native code open files unseen, so every file counts that is not Python's to read."""
        files = checksums_of(bundle).items()
        self._bundles[folder] = _hash([(name, name.endswith(_READ_BY_PYTHON) or checksum) for name, checksum in files])

    def of(
        self, process: MeasuringProcess, folder: str | None, measure: Measure, prepared: Prepared | None = None
    ) -> Fingerprint | None:
        """None if it is not known what the process has read."""
        followed = self._followed.setdefault(process, _Followed())
        for kind, name, stamp in process.take_reads():
            followed.fingerprints.clear()
            is_frozen = bool(folder and f"{name}/".startswith(f"{folder}/"))
            is_a_folder = kind in ("modules", "folder") or (kind == "status" and Path(name).is_dir())
            if (is_a_folder and is_frozen) or (kind == "cwd" and folder):
                continue  # the bundle's own list of files stands for those
            state = kind != "unknown" and state_of(kind, name)
            is_outdated = kind == "start-up" and (stamp or 0) >= self._started_ns
            if not state or is_outdated or (kind in _STAMPS and _STAMPS[kind](name) != stamp):
                log.info("--reuse will not copy these results: %s", f"{name} has changed" if state else name)
                followed.is_known = False
            else:
                followed.states[f"{kind}:{_FROZEN + name[len(folder or '') :] if is_frozen else name}"] = state
        if not followed.is_known or not process.is_alive:
            return None
        if (on_cpu := self._cpu_counts(measure)) not in followed.fingerprints:
            digest = self._digest(followed.states, folder, prepared or process.versions, on_cpu)
            followed.fingerprints[on_cpu] = Fingerprint(digest, sorted(followed.states))
        return followed.fingerprints[on_cpu]

    def now(self, dependencies: Iterable[str], folder: str | None, versions: _Packages, measure: Measure) -> str:
        states = {}
        for dependency in dependencies:
            kind, _, name = dependency.partition(":")
            states[dependency] = state_of(kind, name.replace(_FROZEN, folder or "", 1))
        return self._digest(states, folder, versions, self._cpu_counts(measure))

    def _cpu_counts(self, measure: Measure) -> bool:
        return self._gpu is None or measure.timer == "wall"

    def _digest(self, states: Mapping[str, State], folder: str | None, versions: _Packages, on_cpu: bool) -> str:
        installed = sorted({self._installed_at_start, installation(sys.path)})
        contents = sorted((name, state.content) for name, state in states.items())
        variables = self._variables_read_by(states.values())
        host = [self._constant, on_cpu and self._cpu, versions, installed, variables]
        return _hash([host, self._bundles[folder], contents])

    def _variables_read_by(self, states: Collection[State]) -> list[tuple[str, str]]:
        """Those that they name, in full or by a prefix such as "MY_". A name that is computed could be any."""
        words = set[str]().union(*(state.words for state in states))
        if any(state.reads_any_variable for state in states):
            words.update(name for name in self._variables if not _OF_THE_SESSION.fullmatch(name))
        prefixes = tuple(word for word in words if word.endswith("_") and word.strip("_"))
        return sorted(
            (name, value)
            for name, value in self._variables.items()
            if name in words or name.startswith(prefixes) or _OF_LIBRARIES.match(name)
            if not _MAKES_NO_DIFFERENCE.fullmatch(name)
        )


def _hash(value: object) -> str:
    return hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest()[:24]
