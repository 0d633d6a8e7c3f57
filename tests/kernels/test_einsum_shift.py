"""shift. With no GPU, its CUDA source is built for the CPU and run thread by thread."""

import ctypes
import functools
import itertools
import shutil
import subprocess

import pytest
import torch

from farm_kernels.cuda import nvrtc
from farm_kernels.einsum import shift, shifting
from farm_kernels.einsum.reference import torch_shift
from hopper_model import needs_nvrtc
from kernel_checks import DEVICE, randn

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
BEFORE = """
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
static struct { unsigned x; } blockIdx, threadIdx;
static unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
static unsigned __funnelshift_r(unsigned low, unsigned high, unsigned bits) {
    return ((unsigned long long)high << 32 | low) >> (bits & 31);
}
"""
AFTER = """
extern "C" void launch(void (*kernel)(Arguments), unsigned blocks, unsigned threads, const Arguments* given) {
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
        for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) kernel(*given);
}
"""


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @functools.cache
    def library(source, definitions):
        path = tmp_path_factory.mktemp("shift") / "shift.so"
        # A vector that is not aligned would fault on a GPU, so here it traps.
        checks = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
        command = ["g++", "-std=c++17", "-shared", "-fPIC", *checks, *(f"-D{one}" for one in definitions)]
        subprocess.run([*command, "-xc++", "-", "-o", path], input=BEFORE + source + AFTER, text=True, check=True)
        return ctypes.CDLL(path)

    return library


@pytest.fixture
def launched(build, monkeypatch):
    """The names of the kernels that have run."""
    torch.manual_seed(0)
    names, on_gpu = [], nvrtc.launch
    if DEVICE == "cpu" and not shutil.which("g++"):
        pytest.skip("needs a GPU or g++")

    def launch(source, definitions, name, blocks, threads, argument):
        names.append(name)
        if DEVICE == "cuda":
            return on_gpu(source, definitions, name, blocks, threads, argument)
        library = build(source, definitions)
        return library.launch(getattr(library, name), blocks, threads, ctypes.byref(argument))

    monkeypatch.setattr(nvrtc, "launch", launch)
    monkeypatch.setattr(shifting, "_DEVICE_TYPE", DEVICE)
    return names


def by_definition(x, shifts):
    y = torch.zeros_like(x)
    height, width = x.shape[2:]
    for c, (down, across) in enumerate(shifts.tolist()):
        columns = [w for w in range(width) if 0 <= w + across < width]
        for h in range(height):
            if 0 <= h + down < height:
                y[:, c, h, columns] = x[:, c, h + down, [w + across for w in columns]]
    return y


def random_shifts(channels, dtype=torch.int64):
    return torch.randint(0 if dtype == torch.uint8 else -3, 4, (channels, 2), dtype=dtype, device=DEVICE)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("width", "kernel"), [(8, "vectors"), (24, "vectors"), (1, "elements"), (13, "elements")])
def test_every_shift_within_a_vector_and_past_every_edge(width, kernel, dtype, launched):
    shifts = torch.tensor(list(itertools.product([-4, -1, 0, 2], range(-width - 1, width + 2))), device=DEVICE)
    x = randn(2, len(shifts), 3, width, dtype=dtype, grad=True)
    y, dy = shift(x, shifts), torch.randn_like(x)
    assert torch.equal(y, by_definition(x.detach(), shifts))
    assert torch.equal(y, torch_shift(x, shifts))
    assert torch.equal(*(torch.autograd.grad(one, x, dy)[0] for one in (y, torch_shift(x, shifts))))
    assert launched == [f"shift_{kernel}"] * 2


@pytest.mark.parametrize("width", [8, 5])
def test_huge_shifts_do_not_wrap_around(width, launched):
    shifts = torch.tensor([[2**32, 0], [0, 2**32], [-(2**63), 0], [0, -(2**63)], [2**63 - 1, 1]], device=DEVICE)
    x = randn(1, 5, 3, width, grad=True)
    y = shift(x, shifts)
    assert not y.any()
    assert not torch.autograd.grad(y, x, torch.ones_like(y))[0].any()


@pytest.mark.parametrize(
    ("view", "kernel"),
    [
        (lambda x: x[:, ::2, 1:, 8:], "vectors"),
        (lambda x: x[:1].expand(3, -1, -1, -1), "vectors"),
        (lambda x: x[..., 1:9], "elements"),
        (lambda x: x[..., ::2], "elements"),
        (lambda x: x.transpose(1, 3), "elements"),
    ],
)
def test_strided_inputs(view, kernel, launched):
    x = view(randn(2, 8, 4, 16, dtype=torch.half))
    shifts = random_shifts(x.shape[1]).T.contiguous().T
    assert torch.equal(shift(x, shifts), by_definition(x, shifts))
    assert launched == [f"shift_{kernel}"]


@pytest.mark.parametrize("dtype", [torch.int32, torch.int16, torch.int8, torch.uint8])
def test_any_integer_shifts_and_an_expanded_gradient(dtype, launched):
    x, shifts = randn(2, 9, 4, 8, grad=True), random_shifts(9, dtype)
    shift(x, shifts).sum().backward()
    assert torch.equal(x.grad, by_definition(torch.ones_like(x), -shifts.long()))


@pytest.mark.parametrize("width", [16, 5])
def test_offsets_past_two_to_the_32(width, launched):
    memory = torch.empty(2**32 + 256, dtype=torch.half, device=DEVICE)  # on a CPU, only what is touched is allotted
    x = memory.as_strided((3, 2, 3, width), (2**31 + 8, 48, 16, 1)).copy_(randn(3, 2, 3, width))
    shifts = torch.tensor([[1, -1], [-1, 3]], device=DEVICE)
    assert torch.equal(shift(x, shifts), by_definition(x.contiguous(), shifts))


def test_an_empty_image_launches_nothing(launched):
    assert shift(randn(2, 3, 0, 8), random_shifts(3)).shape == (2, 3, 0, 8)
    assert launched == []


def test_it_compiles_as_one_graph(launched):
    compiled = torch.compile(shift, fullgraph=True, backend="inductor" if DEVICE == "cuda" else "aot_eager")
    x, shifts = randn(2, 3, 4, 8, grad=True), random_shifts(3)
    y = compiled(x, shifts)
    assert torch.equal(y, by_definition(x.detach(), shifts))
    assert torch.equal(torch.autograd.grad(y, x, x.detach())[0], by_definition(x.detach(), -shifts))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x", randn(3, 4, 8)),
        ("x", randn(2, 3, 4, 8).double()),
        ("x", randn(2, 3, 4, 8).to("meta")),
        ("shifts", random_shifts(4)),
        ("shifts", random_shifts(3).float()),
        ("shifts", random_shifts(3).to("meta")),
    ],
)
def test_a_bad_argument_is_named(name, value, launched):
    with pytest.raises(ValueError, match=f"^{name} "):
        shift(**{"x": randn(2, 3, 4, 8), "shifts": random_shifts(3), name: value})


def test_a_cpu_tensor_is_refused():
    with pytest.raises(ValueError, match=r"^x is on cpu; it must be on a CUDA device"):
        shift(torch.zeros(1, 1, 1, 1), torch.zeros(1, 2, dtype=torch.int64))


@needs_nvrtc
@pytest.mark.parametrize(("capability", "is_wide"), [((8, 0), True), ((9, 0), False)])
def test_nvrtc_compiles_it(capability, is_wide):
    definitions = shifting.definitions(torch.half, torch.int64, is_wide, threads=256, items=2)
    cubin = nvrtc.compile_cubin(shifting.SOURCE, definitions, capability)
    assert cubin.startswith(b"\x7fELF")
    assert b"shift_vectors" in cubin


@needs_nvrtc
def test_nvrtcs_complaint_is_passed_on():
    with pytest.raises(RuntimeError, match='"ELEMENT" is undefined'):
        nvrtc.compile_cubin(shifting.SOURCE, (), (9, 0))


@pytest.mark.gpu
def test_a_cuda_graph_sees_new_shifts():
    x, shifts = randn(8, 64, 128, 128, dtype=torch.half), random_shifts(64)
    shift(x, shifts)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = shift(x, shifts)
    shifts.random_(-9, 10)
    graph.replay()
    assert torch.equal(y, torch_shift(x, shifts))
