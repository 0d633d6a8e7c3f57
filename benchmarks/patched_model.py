"""A small model before and after farm_kernels.patch: its loss, gradients, generation and training step.

    pip install flash-linear-attention transformers
    python benchmarks/patched_model.py [gla|retnet|llama] [--only linear_attention] [--batch 8] [--tokens 2048]

Errors are against the unpatched model in fp32. It exits 1 if patching more than doubles one. With no GPU, a tiny model
runs in Triton's interpreter, in fp16, and nothing is timed.
"""

import argparse
import copy
import os
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

import farm_kernels
from farm.measuring.compat.interpreter_hooks import watch_interpreter

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float16  # FLA's kernels are wrong in the interpreter's bf16
NEW_TOKENS = 16 if DEVICE == "cuda" else 3
MOST_GROWTH = 2


def build(kind: str) -> Any:
    sys.path.remove(str(Path(__file__).resolve().parent))  # or transformers would import, and so run, kernels.py
    import transformers

    width, layers, words = (1024, 4, 32_000) if DEVICE == "cuda" else (32, 1, 50)
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "vocab_size": words, "intermediate_size": 2 * width}
    heads = 4 if DEVICE == "cuda" else 1
    if kind == "llama":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_attention_heads=2 * heads))
    from fla import models

    # The loss is torch's, so that it is the same function in every dtype.
    options = {"num_heads": heads, "fuse_cross_entropy": False, "fuse_linear_cross_entropy": False}
    if kind == "gla":
        return models.GLAForCausalLM(models.GLAConfig(**sizes, **options))
    return models.RetNetForCausalLM(models.RetNetConfig(**sizes, **options))


def avoid_flas_chunked_kernels() -> None:
    """The interpreter cannot run them, so unpatched layers get FLA's recurrent kernels, for the same function."""
    from fla.layers import gla, multiscale_retention

    gla.chunk_gla = lambda g, **others: gla.fused_recurrent_gla(gk=g, **others)
    multiscale_retention.chunk_retention = multiscale_retention.fused_recurrent_retention


def loss_of(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    logits = model(input_ids=tokens, use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1).float(), tokens[:, 1:].flatten())


def outcomes(model: Any, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
    loss = loss_of(model.train(), tokens)
    names, parameters = zip(*model.named_parameters(), strict=True)
    gradients = dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))
    return {"loss": loss.detach(), "logits with the cache": generated_logits(model.eval(), tokens[:2])} | gradients


def generated_logits(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """After a padded prompt. Every model is led along the same tokens, since rounding could change the likeliest."""
    prompt = tokens[:, :-NEW_TOKENS]
    mask = torch.ones_like(prompt)
    mask[0, :2] = 0
    generated = model.generate(
        input_ids=prompt,
        attention_mask=mask,
        prefix_allowed_tokens_fn=lambda row, so_far: [int(tokens[row, len(so_far)])],
        max_new_tokens=NEW_TOKENS,
        **{"do_sample": False, "use_cache": True, "eos_token_id": None, "pad_token_id": 0},
        **{"output_logits": True, "return_dict_in_generate": True},
    )
    return torch.stack(generated.logits)


def error(actual: torch.Tensor, truth: torch.Tensor) -> float:
    return float((actual.double() - truth).norm() / truth.double().norm())


def step_times_ms(models: dict[str, Any], tokens: torch.Tensor, rounds: int = 7, steps: int = 10) -> dict[str, float]:
    """By the wall clock, in an eager loop, with the models taking turns. The first round compiles and tunes."""
    optimisers = {name: torch.optim.AdamW(model.parameters(), 1e-5, fused=True) for name, model in models.items()}
    times: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(1 + rounds):
        for name, model in models.items():
            model.train()
            torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(steps):
                loss_of(model, tokens).backward()
                optimisers[name].step()
                optimisers[name].zero_grad()
            torch.cuda.synchronize()
            times[name].append((time.perf_counter() - started) / steps * 1e3)
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kind", nargs="?", default="gla", choices=["gla", "retnet", "llama"])
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--batch", type=int, default=8 if DEVICE == "cuda" else 1)
    parser.add_argument("--tokens", type=int, default=2048 if DEVICE == "cuda" else 70)
    options = parser.parse_args()
    if DEVICE == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"
        watch_interpreter(ExitStack(), lambda *_: None)  # FLA's autotuners would need a driver

    torch.manual_seed(0)
    before = build(options.kind).to(DEVICE, DTYPE)
    after, precise = copy.deepcopy(before), copy.deepcopy(before).float()
    report = farm_kernels.patch(after, only=options.only)
    print(report)
    if DEVICE == "cpu" and options.kind != "llama":
        avoid_flas_chunked_kernels()
    tokens = torch.randint(before.config.vocab_size, (options.batch, options.tokens), device=DEVICE)
    truths, *found = (outcomes(model, tokens) for model in (precise, before, after))

    print(f"\nRelative error in {DTYPE}, against fp32:\n{'before':>9} {'after':>9}")
    worse = []
    for name, truth in truths.items():
        theirs, ours = (error(one[name], truth) for one in found)
        print(f"{theirs:9.1e} {ours:9.1e}  {name}")
        if not ours <= MOST_GROWTH * max(theirs, torch.finfo(DTYPE).eps / 2):
            worse.append(name)
    print(f"Patching more than doubles the error of: {', '.join(worse) or 'nothing'}")

    if DEVICE == "cuda":
        times = step_times_ms({"before": before, "after": after}, tokens)
        print(f"\nA training step of {options.batch} × {options.tokens} tokens on {torch.cuda.get_device_name()}:")
        print(
            "{before:.2f} ms before, {after:.2f} ms after,".format(**times), f"{times['before'] / times['after']:.2f}×"
        )
    return int(bool(worse) or not report.changed)


if __name__ == "__main__":
    sys.exit(main())
