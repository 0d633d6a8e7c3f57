"""Kernels under `triton.autotune`: their lists of configs, and launching one with a config of our choice."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from farm.api import Skip
from farm.errors import BadInput, unknown
from farm.tuning.kernels import AUTOTUNED, LAUNCH_OPTIONS, LIBRARIES


def autotuners() -> dict[str, Any]:
    """Those that an imported module holds. A name that several have comes after its module's."""
    found = {id(tuner): tuner for tuner in _in_modules()}.values() if "triton" in sys.modules else ()
    counts = Counter(tuner.base_fn.__name__ for tuner in found)
    return {
        name if counts[name := tuner.base_fn.__name__] == 1 else f"{tuner.base_fn.__module__}.{name}": tuner
        for tuner in found
    }


def _in_modules() -> Iterator[Any]:
    from triton.runtime import Autotuner, Heuristics

    for name, module in list(sys.modules.items()):
        for value in () if name.partition(".")[0] in LIBRARIES else list(getattr(module, "__dict__", {}).values()):
            while issubclass(type(value), Heuristics):  # by type, since asking a lazy object may import something
                value = value.fn
            if issubclass(type(value), Autotuner):
                yield value


def configs_of(tuner: Any) -> list[dict[str, Any]]:
    return [_as_json(config) for config in tuner.configs]


def _as_json(config: Any) -> dict[str, Any]:
    values = config.all_kwargs().items()
    return {key: value if isinstance(value, str | int | float | None) else str(value) for key, value in values}


def with_config(function: Callable[..., Any], settings: dict[str, Any]) -> Callable[..., Any]:
    """While the function runs, the kernel that the settings name takes them in place of choosing."""
    import triton

    name, found = settings[AUTOTUNED], autotuners()
    if name not in found:
        raise BadInput(unknown("kernel under triton.autotune", name, found))
    tuner, given = found[name], {key: value for key, value in settings.items() if key != AUTOTUNED}
    listed = tuner.configs
    own = next((one for one in listed if _without_nones(_as_json(one)) == _without_nones(given)), None)
    config = own or triton.Config(
        {key: value for key, value in given.items() if key not in LAUNCH_OPTIONS},
        **{key: value for key, value in given.items() if key in LAUNCH_OPTIONS},
        pre_hook=listed[0].pre_hook,
    )
    launches = 0

    def launch(*args: Any, **kwargs: Any) -> Any:
        nonlocal launches
        if not launches and tuner.early_config_prune and len(listed) > 1:
            among = listed if own else [*listed, config]
            if config not in tuner.early_config_prune(among, dict(zip(tuner.arg_names, args, strict=False)), **kwargs):
                raise Skip(f"{name}'s early_config_prune leaves this config out")
        launches += 1
        tuner.configs = [config]
        try:
            return type(tuner).run(tuner, *args, **kwargs)
        finally:
            tuner.configs = listed

    def call(*args: Any, **kwargs: Any) -> Any:
        tuner.run = launch
        try:
            result = function(*args, **kwargs)
        finally:
            del tuner.run
        if not launches:
            raise BadInput(f"the provider's own call did not launch {name}, so this config would change nothing")
        return result

    return call


def _without_nones(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if value is not None}
