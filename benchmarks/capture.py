"""How much of a training step `farm capture` replays, and how near the weighted total is to torch's profiler.

python benchmarks/capture.py [MODEL ...] [--compile] [--caches cold warm] [--keep FOLDER]

It needs `transformers`, and uses a GPU if there is one. The profiler's time is that of the step's kernels and copies,
or on a CPU that of its ATen operators. An operator's time counts as covered only if all of its cases are `ok`.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.autograd import DeviceType

import farm

MODELS = ("llama", "gpt2", "mixtral", "resnet")
HAS_GPU = torch.cuda.is_available()
WARM_STEPS, PROFILED_STEPS = 2, 5


def model_and_batch(name: str) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    import transformers as hf

    if name == "resnet":
        config = hf.ResNetConfig(num_labels=1000)  # ResNet-50
        images = torch.randn(64, 3, 224, 224) if HAS_GPU else torch.randn(4, 3, 128, 128)
        batch = {"pixel_values": images, "labels": torch.randint(1000, (len(images),))}
        return hf.ResNetForImageClassification(config), batch
    width, layers, vocabulary, shape = (2048, 4, 32000, (8, 1024)) if HAS_GPU else (512, 2, 4096, (4, 256))
    sizes = {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": width // 128}
    gated = {**sizes, "num_key_value_heads": width // 256, "intermediate_size": width * 11 // 4}
    config = {
        "llama": lambda: hf.LlamaConfig(vocab_size=vocabulary, **gated),
        "gpt2": lambda: hf.GPT2Config(vocab_size=vocabulary, bos_token_id=0, eos_token_id=0, **sizes),
        "mixtral": lambda: hf.MixtralConfig(vocab_size=vocabulary, num_local_experts=4, **gated),
    }[name]()
    tokens = torch.randint(vocabulary, shape)
    return hf.AutoModelForCausalLM.from_config(config), {"input_ids": tokens, "labels": tokens}


def training_step(name: str) -> Callable[[], None]:
    torch.manual_seed(0)
    with torch.device("cuda" if HAS_GPU else "cpu"):
        model, batch = model_and_batch(name)
    if name == "resnet":
        optimizer: torch.optim.Optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=name == "gpt2" or None)
    model.train()

    def step() -> None:
        with torch.autocast("cuda", torch.bfloat16, enabled=HAS_GPU):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def profile(step: Callable[[], None], operators: set[str]) -> dict[str, float]:
    """Microseconds a step, by the outermost of these operators. The rest is under `other`."""
    with torch.profiler.profile() as profiler:
        for _ in range(PROFILED_STEPS):
            step()
        if HAS_GPU:
            torch.cuda.synchronize()
    events, times = profiler.events(), Counter[str]()
    # Only operators: the driver's events, such as a wait for a full queue, may be given an operator's kernels too.
    for event in (one for one in events if one.device_type == DeviceType.CPU and "::" in one.name):
        names, above = [], event
        while above:
            names.append(above.name)
            above = above.cpu_parent
        own = event.self_device_time_total if HAS_GPU else event.self_cpu_time_total * event.name.startswith("aten::")
        times[next((name for name in reversed(names) if name in operators), "other")] += own
    if HAS_GPU:  # with whatever the profiler ties to no operator
        kernels = (one for one in events if one.device_type == DeviceType.CUDA and not one.is_user_annotation)
        times["other"] += sum(one.device_time_total for one in kernels) - times.total()
        if times["other"] < -0.001 * times.total():
            sys.exit("the profiler gives its operators more time than their kernels took")
    return {name: us / PROFILED_STEPS for name, us in times.items()}


def measure(name: str, folder: Path, providers: list[str], caches: list[str]) -> None:
    # Without -P, transformers would take the kernels.py beside this file for the package of that name.
    matrix, train = folder / f"{name}.toml", [sys.executable, "-P", __file__, "--train", name]
    capture = [sys.executable, "-m", "farm", "capture", "--steps", str(WARM_STEPS + 1), "-o", str(matrix), "--"]
    subprocess.run([*capture, *train], check=True)
    definitions = re.findall(r'(\w+) = farm.operator\("(\w+)\.(\w+)', (folder / f"{name}_operators.py").read_text())
    operator_of = {benchmark: f"{namespace}::{operator}" for benchmark, namespace, operator in definitions}
    profiled = subprocess.run([*train, "--profile", *operator_of.values()], check=True, stdout=subprocess.PIPE)
    by_profiler = Counter(json.loads(profiled.stdout.splitlines()[-1]))
    for cache in caches:
        timed = matrix.with_stem(f"{name}_{cache}")
        timed.write_text(f'{matrix.read_text()}\n[measure]\ncache = "{cache}"\n')
        workers = ["--gpus", "0"] if HAS_GPU else ["--cpus", "1"]
        run = ["run", str(timed), "-o", str(timed.with_suffix(".parquet")), f"--set=provider={','.join(providers)}"]
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "farm", *run, *workers], stdout=subprocess.DEVNULL, check=False)
        print(f"{name}, {cache} cache, run in {time.monotonic() - started:.0f} s")
        report(farm.read(timed.with_suffix(".parquet")).to_pylist(), operator_of, by_profiler)


def report(rows: list[dict[str, Any]], operator_of: dict[str, str], by_profiler: Counter[str]) -> None:
    by_farm, failed, checked_us = Counter[str](), {"other"}, 0.0
    for row in (one for one in rows if one["provider"] == "torch"):
        if row["status"] == "ok":
            by_farm[operator_of[row["benchmark"]]] += row["weight"] * row["median_us"]
            checked_us += row["weight"] * row["median_us"] * row["checked"]
        elif row["status"] != "untimed":  # which launches nothing
            failed.add(operator_of[row["benchmark"]])
    total, weighted = by_profiler.total(), by_farm.total()
    covered = sum(us for operator, us in by_profiler.items() if operator not in failed)
    print(f"  rows: {dict(Counter(' '.join((row['provider'], row['status'])) for row in rows))}")
    print(f"  covered by ok cases: {covered / total:.1%}; checked: {checked_us / weighted:.1%} of the weighted total")
    print(f"  weighted total {weighted / 1e3:.1f} ms, profiler {total / 1e3:.1f} ms: {weighted / total - 1:+.1%}")
    for operator in sorted({*by_farm, *by_profiler}, key=lambda one: -abs(by_farm[one] - by_profiler[one]))[:4]:
        print(f"    {operator}: {by_farm[operator] / 1e3:.2f} ms against {by_profiler[operator] / 1e3:.2f}")
    for row in (one for one in rows if one["status"] not in ("ok", "untimed")):
        cause = row["detail"].partition("\n")[0]
        print(f"  {row['status']} {row['benchmark']} {row['provider']} {row['param_args']:.150}: {cause:.200}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=MODELS, help=", ".join(MODELS))
    parser.add_argument("--compile", action="store_true", help="time torch.compile too, which takes much longer")
    parser.add_argument("--caches", nargs="+", choices=["cold", "warm"], default=["cold"], help="to time under")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the matrices and the result files")
    parser.add_argument("--train", choices=MODELS, help=argparse.SUPPRESS)
    parser.add_argument("--profile", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        step = training_step(options.train)
        for _ in range(WARM_STEPS + 1):
            step()
        if options.profile:
            print(json.dumps(profile(step, set(options.profile))))
        return
    with tempfile.TemporaryDirectory(prefix="farm-") as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in options.models:
            measure(name, folder, ["torch", "compile"] if options.compile else ["torch"], options.caches)


if __name__ == "__main__":
    main()
