"""The private names of Triton that compiling ahead, autotuning and scripts need."""

import functools
import hashlib
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from farm.api import Skip
from farm.statistics import quantile

Benchmarker = Callable[..., Sequence[float]]  # takes a launch and `quantiles`


class _NotCached(BaseException):
    pass


@dataclass(frozen=True)
class Compilation:
    """A kernel that a launch has asked for. It needs no GPU, so a fork can compile it."""

    compile: Callable[..., Any]
    source: Any
    settings: dict[str, Any]

    @functools.cached_property
    def name(self) -> str:
        """The same in every process that would write the same files."""
        return _name_in_cache(self.source.hash(), repr(self.settings))

    @property
    def launcher_name(self) -> str:
        return _name_in_cache(repr(list(self.source.signature.values())))

    def cached(self) -> Any:
        """The kernel, if it is in Triton's cache on disk."""

        def refuse(*_: Any) -> None:
            raise _NotCached

        self.source.make_ir = refuse  # the first thing that a real compilation does
        try:
            return self.run()
        except _NotCached:
            return None
        finally:
            del self.source.make_ir

    def run(self) -> Any:
        return self.compile(self.source, **self.settings)

    def build_launcher(self, kernel: Any) -> None:
        """Triton 3.6 also builds a C module for each signature, at the first launch."""
        import triton

        with suppress(Exception):  # the launch will say what is wrong
            triton.runtime.driver.active.launcher_cls(self.source, kernel.metadata)


def _name_in_cache(*parts: str) -> str:
    import triton

    return hashlib.sha256("\0".join([triton.knobs.cache.dir, triton.__version__, *parts]).encode()).hexdigest()[:32]


# What Triton does at a process's first launch. None of it starts CUDA.


def hash_own_files() -> None:
    with suppress(ImportError, AttributeError):
        import triton.runtime.cache

        triton.runtime.cache.triton_key()


def build_driver_module() -> None:
    with suppress(Exception):  # the launch will say what is wrong
        from triton.backends.nvidia.driver import CudaUtils

        CudaUtils()


def import_gluon() -> None:
    with suppress(ImportError):
        import triton.experimental.gluon  # noqa: F401


def perf_report_options() -> set[str]:
    """The keywords that a plot's `run` takes for itself, and does not pass on."""
    from triton.testing import Mark

    return {name for method in (Mark.run, Mark._run) for name in inspect.signature(method).parameters}


# Hooks.


def intercept_compiling(handle: Callable[[Compilation], Any]) -> bool:
    """From now on, `handle` gives a launch the kernel that it lacks, or None to leave the launch out.

    Returns False, having changed nothing, if this version of Triton is built otherwise.
    """
    try:
        import triton.compiler
        from triton.runtime import Autotuner, JITFunction

        original, source_type = triton.compiler.compile, triton.compiler.ASTSource
        _ = source_type.make_ir, source_type.hash, triton.knobs.cache.dir, Autotuner.do_bench.func
        _ = Autotuner.check_disk_cache
        if not {"compile", "compiler"} <= set(JITFunction.create_binder.__code__.co_names):  # it imports it from there
            return False
    except (ImportError, AttributeError):
        return False

    @functools.wraps(original)
    def intercepted(src: Any, *args: Any, **settings: Any) -> Any:
        is_a_launch = isinstance(src, source_type) and not args and settings.keys() == {"target", "options"}
        return handle(Compilation(original, src, settings)) if is_a_launch else original(src, *args, **settings)

    triton.compiler.compile = intercepted
    return True


@contextmanager
def before_tuning(handle: Callable[[list[Compilation]], None]) -> Iterator[None]:
    """Inside, `handle` is given the kernels that an autotuner has not loaded, before it times the first."""
    handlers = _handlers_of_tuning()
    handlers.append(handle)
    try:
        yield
    finally:
        handlers.remove(handle)


@functools.cache
def _handlers_of_tuning() -> list[Callable[[list[Compilation]], None]]:
    """The hooks stay, since the user's code may have wrapped them meanwhile."""
    from triton.runtime import Autotuner

    handlers: list[Callable[[list[Compilation]], None]] = []
    untried: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
    try:
        prune, bench = Autotuner.prune_configs, Autotuner._bench
    except AttributeError:
        return handlers

    def prune_and_note(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        untried[tuner] = configs = prune(tuner, *args, **kwargs)
        return configs

    def handle_and_bench(tuner: Any, *args: Any, config: Any, **meta: Any) -> Any:
        configs = untried.pop(tuner, None)
        tries_all = getattr(tuner._bench, "__func__", None) is handle_and_bench  # a subclass's may pass over some
        if handlers and tries_all and isinstance(configs, list | tuple):
            with suppress(Exception):  # the launches will say what is wrong
                handlers[-1](_candidates(tuner, configs, args, meta))
        return bench(tuner, *args, config=config, **meta)

    Autotuner.prune_configs, Autotuner._bench = prune_and_note, handle_and_bench
    return handlers


def _candidates(tuner: Any, configs: Sequence[Any], args: tuple[Any, ...], meta: dict[str, Any]) -> list[Compilation]:
    from triton.runtime import Heuristics, JITFunction, driver

    kernel = tuner.fn
    while isinstance(kernel, Heuristics):
        kernel = kernel.fn
    if not isinstance(kernel, JITFunction):  # another wrapper may launch it, or tune it
        return []
    _ = kernel.device_caches[driver.active.get_current_device()]  # which gives it its `compile`
    found, original, thread = list[Compilation](), kernel.compile, threading.get_ident()

    def only_note(source: Any, **settings: Any) -> Any:
        if threading.get_ident() != thread:
            return original(source, **settings)
        return found.append(Compilation(original, source, settings))

    kernel.compile = only_note
    try:
        for config in configs:
            given = meta | config.all_kwargs()
            with suppress(Exception):
                if config.pre_hook:  # it may set a descriptor's block, which is part of the kernel
                    config.pre_hook(tuner.nargs | given)
                tuner.fn.run(*args, **given | {"warmup": True})
    finally:
        kernel.compile = original
    return found


def benchmarker_of(samples_ms: Callable[[Callable[[], object]], list[float]]) -> Benchmarker:
    def quantiles_ms(launch: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
        ordered = sorted(samples_ms(launch))
        return [quantile(ordered, share) for share in quantiles]

    return quantiles_ms


def time_candidates_with(choose: Callable[[], Benchmarker | None]) -> None:
    """Autotuners that were given no `do_bench` of their own use what `choose` gives, if anything."""
    from triton.runtime import Autotuner

    default = Autotuner.do_bench

    class Chosen:
        def __get__(self, tuner: Any, _owner: Any = None) -> Any:
            chosen = choose() if tuner is not None and getattr(tuner, "_do_bench", True) is None else None
            return chosen or (default if tuner is None else default.func(tuner))

    Autotuner.do_bench = Chosen()


def watch_choices() -> Callable[[], dict[str, str]]:
    """Returns a function that lists what autotuners have chosen, in words that mean the same in another process."""
    tuners: weakref.WeakSet[Any] = weakref.WeakSet()
    _on_new_autotuner(tuners.add)
    return lambda: {_question(one, key): str(config) for one in list(tuners) for key, config in one.cache.items()}


def follow_choices(choice_for: Callable[[str], str | None]) -> None:
    """Autotuners launch what `choice_for` names from such a list. Where it names nothing, they choose."""

    class Followed(dict[Any, Any]):
        def __init__(self, tuner: Any) -> None:
            self.tuner = tuner

        def __getitem__(self, key: Any) -> Any:
            wanted = choice_for(_question(self.tuner, key))
            return next((one for one in self.tuner.configs if str(one) == wanted), super().__getitem__(key))

    _on_new_autotuner(lambda tuner: setattr(tuner, "cache", Followed(tuner)))


def _question(tuner: Any, key: Any) -> str:
    return f"{tuner.base_fn.__module__}.{tuner.base_fn.__qualname__} {key!r}"


def _on_new_autotuner(adopt: Callable[[Any], None]) -> None:
    from triton.runtime import Autotuner

    initialise = Autotuner.__init__

    @functools.wraps(initialise)
    def initialise_and_adopt(tuner: Any, *args: Any, **kwargs: Any) -> None:
        initialise(tuner, *args, **kwargs)
        if hasattr(tuner, "cache") and hasattr(tuner, "base_fn"):
            adopt(tuner)

    Autotuner.__init__ = initialise_and_adopt


def only_name_candidates() -> None:
    """Autotuners launch each candidate once and store no result. Timing by other means raises Skip."""
    import triton.testing
    from triton.runtime import Autotuner

    def launch_once(launch: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
        launch()
        return [0.0] * len(quantiles)

    def refuse(*_: object, **__: object) -> NoReturn:
        raise Skip("a tuner would store times of kernels that never ran")

    Autotuner.do_bench = staticmethod(launch_once)
    Autotuner.check_disk_cache = lambda _self, _key, _configs, bench: bench()
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = refuse
