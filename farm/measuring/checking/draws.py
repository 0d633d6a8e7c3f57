"""Several draws of a benchmark's inputs, so that an answer must follow from the values that a call is given."""

import itertools
import operator
import pickle
import secrets
import types
import weakref
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from farm.measuring.checking import guards, storages, trees
from farm.measuring.checking.offloading import Offloaded, offloaded
from farm.measuring.checking.snapshot import Snapshot
from farm.measuring.checking.stray_writes import with_marked_padding

Args = tuple[Any, ...]

_NORMAL = frozenset({"randn", "randn_like", "normal", "normal_", "trunc_normal_", "kaiming_normal_", "xavier_normal_"})
_UNIFORM = frozenset({"rand", "rand_like", "uniform_", "kaiming_uniform_", "xavier_uniform_"})
_DISCRETE = frozenset({"randint", "randint_like", "randperm", "random_", "bernoulli", "bernoulli_", "multinomial"})
# Another seed is not enough if the function sets its own, or if the shapes are random too.
_ATTEMPTS = (None, _NORMAL | _UNIFORM | _DISCRETE, _NORMAL | _UNIFORM, _NORMAL)


@dataclass(eq=False)
class Draw:
    """Draws with the same `args` take turns in the same storages."""

    args: Args
    snapshot: Snapshot
    seed: int
    is_derived: bool = False  # made by farm alone, so the reference may refuse it
    fallback: "Draw | None" = None  # without the weights that farm varied, in case the reference refuses those
    may_break_rules: bool = False  # that the benchmark's own inputs keep, and a provider may rely on
    changed_input: str | None = None  # the only one that differs from the first draw's
    is_apart: bool = False  # it has other shapes, and so storages of its own
    offloaded: Offloaded = field(default_factory=Offloaded)  # the inputs of a draw that is apart
    upstream: dict[Any, torch.Tensor] = field(default_factory=dict)
    generators: list[tuple[torch.Generator, torch.Tensor]] = field(default_factory=list)  # with their states

    def __post_init__(self) -> None:
        found = (leaf for leaf in trees.leaves(self.args).values() if isinstance(leaf, torch.Generator))
        self.generators = self.generators or [(one, one.get_state()) for one in found]

    def load(self) -> "Draw":
        """Returns the draw that a call can be made on. What it has offloaded must be restored."""
        if not self.is_apart:
            self.snapshot.restore()
            return self
        args = storages.moved(self.args, lambda dtype: dtype)  # only for a turn, which spares memory
        snapshot = Snapshot.of_copy(trees.tensors(args), trees.tensors(self.args))
        return Draw(args, snapshot, self.seed, generators=self.generators)

    def upstream_gradient(self, place: str, output: torch.Tensor) -> torch.Tensor:
        """Random, and the same for every rival. Zeros or ones would run faster, and hide mistakes."""
        is_dense = output.layout == torch.strided
        key = (place, output.shape, output.dtype, None if is_dense else self.seed)
        known = self.upstream.get(key)
        if known is not None and (not is_dense or not known.numel() or known in self.snapshot):
            return known
        generator = torch.Generator(output.device).manual_seed(zlib.crc32(f"{self.seed} upstream {place}".encode()))
        drawn_as = output.dtype if output.is_complex() else torch.float32
        values = torch.randn(output.shape, generator=generator, dtype=drawn_as, device=output.device)
        if known is None:
            known = values.to(output.dtype) if is_dense else values.to(output.dtype).sparse_mask(output.detach())
        else:
            known.copy_(values)
        self.upstream[key] = known
        self.snapshot.add([known])
        return known


def further_draws(first: Draw, make_args: Callable[[int], Args] | None) -> list[Draw]:
    """The last has new values for the first's storages. If the shapes are random, one with others comes before it.

    `make_args` runs the benchmark's function under a seed, if that can give other inputs.
    """
    seed = zlib.crc32(f"{first.seed} again".encode())
    apart, again, weights = _drawn_again(first, make_args, seed)
    if again and weights:
        again = replace(again, snapshot=_shrunk(again, weights, first), fallback=again)
    return [*apart, again or _derived_draw(first, seed)]


def unseen_draw(first: Draw, make_args: Callable[[int], Args], seed_torch: Callable[[int], None]) -> Draw:
    """Values that nobody can foresee, for the storages of the first, which must be loaded.

    It has the first's seed, which a call can see.
    """
    _, again, weights = _drawn_again(first, make_args, secrets.randbits(62))
    seed_torch(secrets.randbits(62))
    if again and weights:
        again = replace(again, snapshot=_shrunk(again, weights, first), is_derived=True)
    return replace(again, seed=first.seed) if again else _derived_draw(first, first.seed)


def _drawn_again(
    first: Draw, make_args: Callable[[int], Args] | None, seed: int
) -> tuple[list[Draw], Draw | None, list[torch.Tensor]]:
    """Any draw with other shapes, any with new values in the first's storages, and the weights that this keeps."""
    apart: list[Draw] = []
    for redrawn in _ATTEMPTS:
        if make_args is None or (redrawn is None and _holds_addresses(first.args)):
            break
        with offloaded(first.snapshot.copies() if _has_no_room(first) else ()):
            with _Redrawing(redrawn, seed) if redrawn else nullcontext():
                args = make_args(first.seed if redrawn else seed)
            drawn, shares_memory = Snapshot(), _shares_memory(first.args, args)
            if is_laid_out_alike(first.args, args):
                drawn = Snapshot.of_other_values(trees.tensors(first.args), trees.tensors(args))
            elif not apart:
                args = storages.moved(args, lambda dtype: dtype)  # only farm's own can be offloaded
                guards.add_input_bands(trees.tensors(args))
                apart = [Draw(args, Snapshot(), seed + 1, is_apart=True, offloaded=Offloaded(trees.tensors(args)))]
            del args
        if shares_memory:  # the function may have refilled a tensor that it keeps
            first.snapshot.restore()
        varied = drawn.changed()
        again = replace(first, snapshot=first.snapshot.with_values_of(drawn, varied), seed=seed)
        del drawn
        if varied:
            weights = [one for one in _floats(first) if storages.address(one) not in varied and _is_weight(one)]
            return apart, again, weights
    return apart, None, []


def _derived_draw(first: Draw, seed: int) -> Draw:
    """The first, which must be loaded, with every float scaled by torch's generator as it is now."""
    return replace(
        first, snapshot=_shrunk(first, _floats(first), first), seed=seed, is_derived=True, may_break_rules=True
    )


def draw_with_marked_padding(first: Draw) -> Draw | None:
    """The first, which must be loaded, if its views have zeros in their padding."""
    snapshot = with_marked_padding(first.snapshot, trees.tensors(first.args))
    return None if snapshot is None else replace(first, snapshot=snapshot, is_derived=True)


def with_one_input_changed(first: Draw, derived: Draw) -> list[Draw]:
    """For each weight or activation, the first draw with only that one as the derived draw has it."""
    floats = set(map(id, _floats(first)))
    originals = {place: one for place, one in trees.leaves(first.args).items() if id(one) in floats}
    return [
        replace(
            derived,
            snapshot=first.snapshot.with_values_of(derived.snapshot, [storages.address(one)]),
            seed=first.seed,
            changed_input=f"input{place}",
        )
        for place, one in originals.items()
        if one.requires_grad or isinstance(one, torch.nn.Parameter) or _is_weight(first.snapshot.original(one))
    ]


def is_laid_out_alike(tree: Any, other: Any) -> bool:
    """Whether the two differ in nothing but their tensors' values. The other's storages may be shorter."""
    ours, theirs = trees.leaves(tree), trees.leaves(other)
    return (
        ours.keys() == theirs.keys()
        and all(_is_same(ours[place], theirs[place], ignore_values=True) for place in ours)
        and _storage_layouts(tree) == _storage_layouts(other)
        and all(map(operator.ge, _storage_sizes(tree), _storage_sizes(other)))
    )


def can_take_new_values(prepared: Args, other: Args) -> bool:
    """An object, a function or a pointer may depend on the values or the addresses that it was made with."""
    simple = (*trees.SEQUENCES, dict, int, float, str, torch.dtype, types.NoneType)
    items = (item for _, item, _ in trees.walk(prepared))
    is_simple = all(
        storages.is_plain(one) if isinstance(one, torch.Tensor) else isinstance(one, simple) for one in items
    )
    is_alike = is_simple and is_laid_out_alike(prepared, other) and _storage_sizes(prepared) == _storage_sizes(other)
    return is_alike and not _holds_addresses(other)


class _Redrawing(TorchFunctionMode):
    """Gives some of torch's random functions other values, and leaves the rest with the values that they had."""

    def __init__(self, names: frozenset[str], seed: int) -> None:
        super().__init__()
        self._names, self._seeds = names, itertools.count(seed)

    def __torch_function__(self, function: Any, types: Any, args: Args = (), kwargs: Any = None) -> Any:
        drawn = function(*args, **kwargs or {})
        if getattr(function, "__name__", None) not in self._names or not isinstance(drawn, torch.Tensor):
            return drawn
        default = torch.cuda.default_generators[drawn.device.index] if drawn.is_cuda else torch.default_generator
        generator = (kwargs or {}).get("generator") or default
        state = generator.get_state()
        del drawn
        generator.manual_seed(next(self._seeds))
        drawn = function(*args, **kwargs or {})
        generator.set_state(state)
        return drawn


def _floats(draw: Draw) -> list[torch.Tensor]:
    plain = (one for one in trees.tensors(draw.args) if storages.is_plain(one) and one.numel())
    return [one for one in plain if one.is_floating_point() and one.itemsize > 1]


def _is_weight(tensor: torch.Tensor) -> bool:
    """As opposed to a table or a mask, which a provider may work out for itself."""
    if tensor.requires_grad or isinstance(tensor, torch.nn.Parameter):
        return True
    values = tensor.reshape(-1)[:1024].double()
    if len(values) >= 64 and len(values.unique()) > len(values) / 4:
        return bool(torch.stack((values[1:], values[:-1])).corrcoef()[0, 1].abs() < 0.2)  # random, and not smooth
    return bool(values[0] and (tensor == values[0]).all())


def _shrunk(draw: Draw, tensors: list[torch.Tensor], loaded: Draw) -> Snapshot:
    """The draw's values, with these shrunk by up to a half, which keeps signs, zeros and most ranges.

    A bias of zeros gets noise.
    """
    for tensor in tensors:
        values = storages.writable(tensor).view(tensor.dtype)
        if isinstance(tensor, torch.nn.Parameter) and not values.any():
            values.uniform_(-0.25, 0.25)
        else:
            values.mul_(torch.empty_like(values).uniform_(0.5, 1))
    snapshot = draw.snapshot.with_values_of(Snapshot(tensors))
    loaded.snapshot.restore()
    return snapshot


def _storage_layouts(tree: Any) -> list[tuple[Any, ...]]:
    numbers: dict[int, int] = {}
    parts = storages.parts_of(trees.tensors(tree))
    return [(numbers.setdefault(storages.address(part), len(numbers)), storages.layout(part)) for part in parts]


def _storage_sizes(tree: Any) -> list[int]:
    return [part.untyped_storage().nbytes() for part in storages.parts_of(trees.tensors(tree))]


def _has_no_room(draw: Draw) -> bool:
    """Finer copies of narrow floats take more memory than a second draw does. Without them, that would be the peak."""
    parts = storages.parts_of(trees.tensors(draw.args))
    narrow = sum(one.nbytes for one in parts if one.is_floating_point() and one.itemsize < 8)
    return 2 * narrow < sum(one.nbytes for one in parts)


def _shares_memory(tree: Any, other: Any) -> bool:
    ours, theirs = ({storages.address(part) for part in storages.parts_of(trees.tensors(one))} for one in (tree, other))
    return bool(ours & theirs)


def _is_same(one: Any, other: Any, ignore_values: bool = False) -> bool:
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, weakref.ref | torch.Generator) or (ignore_values and isinstance(one, torch.Tensor)):
        return True
    if isinstance(one, types.FunctionType):
        ours, theirs = ([f.__defaults__, *(cell.cell_contents for cell in f.__closure__ or ())] for f in (one, other))
        pairs = [(mine, its) for mine, its in zip(ours, theirs, strict=False) if mine is not one]
        return one.__code__ is other.__code__ and all(_is_same(*pair) for pair in pairs)
    try:
        return pickle.dumps(one) == pickle.dumps(other)
    except Exception:  # a handle of some library, which may have been made from the values
        return False


def _holds_addresses(tree: Any) -> bool:
    """As the table of pointers of a grouped product does."""
    parts = storages.parts_of(trees.tensors(tree))
    spans = {(storages.address(part), part.untyped_storage().nbytes()) for part in parts}
    wide = [part for part in parts if part.dtype in (torch.int64, torch.uint64) and part.numel()]
    numbers = [int(part[(0,) * part.dim()].item()) for part in wide]
    numbers += [leaf for leaf in trees.leaves(tree).values() if isinstance(leaf, int)]
    return any(start <= number < start + size for number in set(numbers) for start, size in spans)
