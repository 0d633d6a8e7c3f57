"""Tolerances, quantised scales, noise, and writes past the end."""

import ctypes

import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import farm

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn


@farm.benchmark
def in_fp8():
    return farm.Inputs(torch.randn(64, 128, dtype=BF16), torch.randn(128, 64, dtype=BF16))


def rounded_product(a, b):
    return a.to(FP8).to(BF16) @ b.to(FP8).to(BF16)


in_fp8.reference("right_torch")(torch.mm)
in_fp8.provider("right_with_tolerance", tolerance=0.08)(rounded_product)
in_fp8.provider("wrong_without")(rounded_product)
in_fp8.provider("wrong_even_so", tolerance=0.08)(lambda a, b: rounded_product(a[:, 8:], b[8:]))


@farm.benchmark(compare=torch.testing.assert_close)
def compared_by_torch():
    return farm.Inputs(torch.randn(20, 20))


compared_by_torch.reference("right_torch")(torch.sigmoid)
compared_by_torch.provider("right_tanh")(lambda x: (x / 2).tanh() / 2 + 0.5)
compared_by_torch.provider("wrong_hard")(F.hardsigmoid)


@farm.benchmark(compare=lambda actual, expected, x: torch.equal(x[actual], x[expected]))
def compared_with_inputs():
    return farm.Inputs(torch.randint(5, (40,)))


compared_with_inputs.reference("right_stable")(lambda x: x.argsort(stable=True))
compared_with_inputs.provider("right_spoils_its_input")(lambda x: x.neg_().argsort(stable=True).flip(0))
compared_with_inputs.provider("wrong_descending")(lambda x: x.argsort(descending=True))


@farm.benchmark
def loud_channel():
    x = torch.randn(64, 96, dtype=BF16)
    x[:, 5] *= 3000
    return farm.Inputs(x, torch.rand(64, 96) < 0.2)


def masked(x, mask, gain=1.0):
    quiet = torch.arange(96, device=x.device) >= 80
    return x * torch.where(quiet, gain, 1.0).to(x.dtype) + mask * torch.tensor(-3e6, dtype=x.dtype)


loud_channel.reference("right_torch")(masked)
loud_channel.provider("right_where")(lambda x, mask: torch.where(mask, x - 3e6, x))
loud_channel.provider("wrong_last_columns")(lambda x, mask: masked(x, mask, 0.5))


@farm.benchmark
def block_scales():
    return farm.Inputs(torch.randn(256, 32, 32, dtype=BF16))


def in_blocks(y, shift=0):
    exponent = y.float().abs().amax(-1, keepdim=True).log2().floor() - 7 + shift
    return (y.float() / exponent.exp2()).to(FP8), (exponent + 127).to(torch.uint8)


block_scales.reference("right_fp32_inside")(lambda x: in_blocks(F.silu(x.float())))
block_scales.provider("right_bf16_inside")(lambda x: in_blocks(F.silu(x)))
block_scales.provider("wrong_exponent")(lambda x: in_blocks(F.silu(x), shift=1))


@farm.benchmark
def row_scales():
    return farm.Inputs(torch.randn(128, 256, dtype=BF16))


def per_row(x, steps=127):
    top = x.float().abs().amax(1, keepdim=True)
    return (x / top * 127).round().to(torch.int8), top / steps


row_scales.reference("right_torch")(per_row)
row_scales.provider("right_rounded_scale")(lambda x: (per_row(x)[0], per_row(x)[1].to(BF16).float()))
row_scales.provider("wrong_by_128")(lambda x: per_row(x, 128))


@farm.benchmark
def only_noise():
    """The mean of what was centred is zero, so each way to add it up gives other noise."""
    return farm.Inputs(torch.randn(32, 64))


only_noise.reference("unchecked_torch")(lambda x: (x - x.mean(1, True)).mean(1))
only_noise.provider("unchecked_reversed")(lambda x: (x - x.flip(1).mean(1, True)).flip(1).mean(1))
only_noise.provider("wrong_uncentred")(lambda x: x.mean(1))


@triton.jit
def copy_kernel(source, target, loaded, stored):
    at = tl.arange(0, 128)
    tl.store(target + at, tl.load(source + at, at < loaded), at < stored)


def copied(source, target, extra=0):
    if source.is_cuda:
        copy_kernel[(1,)](source, target, len(source) + extra, len(source) + extra)
    else:
        ctypes.memmove(target.data_ptr(), source.data_ptr(), 4 * (len(source) + extra))
    return target


@torch.library.custom_op("verdicts::copy_too_much", mutates_args=())
def copy_too_much(x: torch.Tensor) -> torch.Tensor:
    return copied(x, torch.empty_like(x), extra=1)


@farm.benchmark
def past_the_end():
    return farm.Inputs(torch.randn(100))


past_the_end.reference("right_torch")(torch.clone)
past_the_end.provider("right_copies")(lambda x: copied(x, torch.empty_like(x)))
past_the_end.provider("right_resizes")(lambda x: copied(x, x.new_empty(50).resize_(100)))
past_the_end.provider("wrong_in_a_custom_operator")(copy_too_much)
past_the_end.provider("wrong_past_an_input")(lambda x: copied(F.pad(x, (0, 1)), x).clone())
past_the_end.provider("wrong_past_a_prepared_buffer", prepare=lambda x: (F.pad(x, (0, 1)), torch.empty_like(x)))(copied)
