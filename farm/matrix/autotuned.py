"""A tuning table that names a kernel under `triton.autotune`, and no values, stands for that kernel's own list."""

from dataclasses import replace

from farm.adapters.interface import Description, Signature
from farm.errors import unknown
from farm.matrix.axes import Axis
from farm.matrix.schema import Bench
from farm.tuning.kernels import AUTOTUNED, LAUNCH_OPTIONS


def names_a_kernel(axes: list[Axis], provider: Signature | None) -> bool:
    is_an_argument = provider is not None and any(one.name == AUTOTUNED for one in provider.parameters)
    return not is_an_argument and any(AUTOTUNED in axis.names for axis in axes)


def with_own_lists(bench: Bench, description: Description | None) -> Bench:
    tune = dict(bench.tune)
    for provider, axes in bench.tune.items():
        if names_a_kernel(axes, description.signatures.get(provider) if description else None):
            tune[provider] = _checked(axes, description)
    return replace(bench, tune=tune)


def _checked(axes: list[Axis], description: Description | None) -> list[Axis]:
    naming = next(axis for axis in axes if AUTOTUNED in axis.names)
    kernel = next(iter(naming.rows))[0]
    if naming.length > 1 or len(naming.names) > 1 or not isinstance(kernel, str):
        raise naming.place.error('it names one kernel, as in autotuned = "matmul_kernel"; give each a [[bench]] table')
    if description is None:
        if len(axes) > 1:
            return axes
        raise naming.place.error("the benchmark cannot be imported on this host, so list the values to try")
    if kernel not in description.autotuned:
        problem = unknown("kernel under triton.autotune", kernel, description.autotuned)
        raise naming.place.error(f"{problem}. It must be imported when the benchmark is")
    configs = description.autotuned[kernel]
    keys = tuple(dict.fromkeys(key for config in configs for key in config))
    if len(axes) == 1:
        return [naming, Axis(keys, [tuple(config.get(key) for key in keys) for config in configs], naming.place)]
    given = {name: axis for axis in axes for name in axis.names}
    for name, axis in given.items():
        if name not in (AUTOTUNED, *keys, *LAUNCH_OPTIONS):
            raise axis.place.error(unknown(f"key of {kernel}'s configs", name, [*keys, *LAUNCH_OPTIONS]))
    if missing := [key for key in keys if key not in given and key not in LAUNCH_OPTIONS]:
        raise naming.place.error(f"give values for {', '.join(missing)} too, or for no key to try {kernel}'s own list")
    return axes
