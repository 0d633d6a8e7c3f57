"""A program for `farm capture`. It has no guard, so a worker must not import it whole."""

import os
import signal
import sys
import threading

import torch
import triton
import triton.language as tl
from segments import segment_sums
from torch import nn
from torch.nn import functional

TOKEN, FACTOR = 4321, 3


@torch.library.custom_op("farm_test::scaled", mutates_args=())
def scaled(x: torch.Tensor) -> torch.Tensor:
    return x * FACTOR


@triton.jit
def take(x_ptr, index_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + tl.load(index_ptr + at)))


def everything_else(x):
    threading.Thread(target=x.erf).start()
    if not (child := os.fork()):
        x.sinh()
        os._exit(0)
    os.waitpid(child, 0)
    for step in range(1, 20):
        x.mul(0.123456789 / step)
    x.t().view(6, 8)[1:].unsqueeze(0)
    torch.atan2(x, x, out=torch.empty(0))
    torch.maximum(x[:, :3], x[:, 3:])
    x.clone()[torch.arange(12) % 8, torch.arange(12) // 2] = x.flatten()[:12]
    x.masked_scatter(x > 0, torch.randn(int((x > 0).sum())))
    with torch.inference_mode():
        functional.linear(x, x[:5])
    scaled(segment_sums(x, torch.tensor([0, 1, 8])))
    take[(1,)](x, torch.randperm(48)[:16], torch.randn(16), BLOCK=16)
    x.to_sparse()


torch.manual_seed(0)
embedding = nn.Embedding(5000, 8)
layers = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.Dropout(), nn.LayerNorm(4))
optimizer = torch.optim.Adam([*embedding.parameters(), *layers.parameters()], foreach=True)
tokens = torch.full((2, 6), TOKEN)
for step in (1, 2, 3):
    q = embedding(tokens.masked_fill(tokens != TOKEN, TOKEN))[:, None]
    with torch.autocast("cpu", torch.bfloat16):
        y = functional.scaled_dot_product_attention(q, q, q, torch.ones(6, 6, dtype=torch.bool).tril())
    functional.cross_entropy(layers(y.float()).flatten(1), torch.tensor([1, 2])).backward()
    if step == 2:
        everything_else(torch.randn(8, 6))
        for thread in threading.enumerate()[1:]:
            thread.join()
    optimizer.step()
print("trained", sys.argv[1], flush=True)
os.kill(os.getpid(), signal.SIGKILL)
