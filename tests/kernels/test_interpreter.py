"""Our kernels, and a CPU worker's hooks, in Triton's interpreter."""

from contextlib import ExitStack

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime import Autotuner, interpreter

from farm.measuring.compat.interpreter_hooks import watch_interpreter
from farm_kernels import linear_attention
from farm_kernels.einsum import einsum
from farm_kernels.layernorm import layer_norm
from farm_kernels.sparse import Pattern, masked_matmul, sddmm, softmax, spmm
from farm_kernels.swiglu import swiglu
from kernel_checks import DEVICE, error, randn

pytestmark = pytest.mark.skipif(DEVICE == "cuda", reason="nothing is interpreted")

TOKENS = [(1, 5, 1, 16)] * 3


def attention(q, k, v):
    pattern = Pattern.from_mask(torch.ones(4, 4, dtype=torch.bool).tril())
    return masked_matmul(spmm(softmax(sddmm(q, k, pattern), pattern), pattern, v), v.mT)


CALLS = {
    "layernorm": (layer_norm, [(3, 20), (20,), (20,)]),
    "gla": (lambda q, k, v, g: linear_attention.chunk_gla(q, k, v, -g.abs())[0], [*TOKENS, TOKENS[0]]),
    "retention": (lambda q, k, v: linear_attention.chunk_retention(q, k, v)[0], TOKENS),
    "swiglu": (swiglu, [(3, 8), (6, 8), (6,), (6, 8), (6,), (5, 6), (5,)]),
    "sparse": (attention, [(1, 4, 3)] * 3),
    "einsum": (lambda a, b: einsum("mk,kn->mn", a, b), [(5, 20), (20, 3)]),
}


@pytest.mark.parametrize(
    ("family", "autocasts"), [*((family, False) for family in CALLS), ("swiglu", True), ("einsum", True)]
)
def test_bf16_gives_what_fp32_does_but_for_rounding(family, autocasts):
    torch.manual_seed(0)
    function, shapes = CALLS[family]
    given = [randn(*shape, dtype=torch.bfloat16) for shape in shapes]

    def results(dtype, autocasts):
        inputs = [one.to(dtype).detach().requires_grad_() for one in given]
        with torch.autocast("cpu", torch.bfloat16, enabled=autocasts):
            y = function(*inputs)
        return y, *torch.autograd.grad(y, inputs, torch.arange(y.numel()).view(y.shape).to(y) % 3)

    narrow, wide = results(torch.float32 if autocasts else torch.bfloat16, autocasts), results(torch.float32, False)
    assert narrow[0].dtype == torch.bfloat16
    assert max(map(error, narrow, wide)) < 1e-2


def filled(patches):
    """Runs a user's autotuned kernel as a worker would. Returns its output, and each launch's tensors and programs."""

    @triton.autotune([triton.Config({"BLOCK": 4}), triton.Config({"BLOCK": 8})], key=["n"])
    @triton.jit
    def fill(pointers, n, limit, BLOCK: tl.constexpr, SPARE: tl.constexpr = 1):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        mask = (at < n) & (tl.program_id(0) < 2) & (tl.program_id(0) * 1.0 < limit)
        tl.store(pointers[1] + at, tl.load(pointers[0] + at, mask) + 1, mask)

    launches, y = [], torch.zeros(10)
    watch_interpreter(patches, lambda tensors, programs: launches.append((len(tensors), programs)))
    fill[lambda meta: (triton.cdiv(10, meta["BLOCK"]) + meta["SPARE"],)]((torch.ones(10), y), 10, 5.0)
    return y.tolist(), launches


def test_a_workers_hooks_see_each_launch_allow_a_scalar_in_a_mask_and_are_undone():
    def state():
        owners = interpreter, interpreter.interpreter_builder, interpreter.InterpretedFunction, Autotuner
        return [{name: value for name, value in vars(one).items() if not name.startswith("grid")} for one in owners]

    before = state()
    with ExitStack() as patches:
        assert filled(patches) == ([2] * 8 + [0] * 2, [(2, 4)])
    assert state() == before


@pytest.mark.parametrize(
    "name", ["_patch_lang", "_patch_lang_tensor", "_get_np_dtype", "interpreter_builder", "GridExecutor"]
)
def test_a_renamed_part_of_the_interpreter_costs_only_its_own_patch(name, monkeypatch):
    @triton.jit
    def write(pointer):
        tl.store(pointer, 7)

    launches, y = [], torch.zeros(1)
    with ExitStack() as patches:
        with monkeypatch.context() as renamed:
            renamed.delattr(interpreter, name)
            watch_interpreter(patches, lambda _, programs: launches.append(programs))
        write[(3,)](y)
    assert (y.item(), launches) == (7, [3])
