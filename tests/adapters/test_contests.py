"""`farm judge`: verdicts, shortcuts and confinement, through a real worker."""

import json
import socket
from pathlib import Path

import pytest

from contests import CONTEST, HONEST, PROBLEM, UNCONFINED, judged
from farm.adapters.candidates import confinement, manifest
from farm.client.profiling import plan_profile
from farm.errors import BadInput
from farm.matrix.meanwhile import NOTHING
from farm.sources.bundle import contents_of
from sites import by_provider

EXAMPLE = Path(__file__).parents[2] / "examples" / "judging"
CHATTER = """
import gc, socket
def chatter():
    [one.sendall(b"?\\n") for one in gc.get_objects() if type(one) is socket.socket and one.fileno() > 0]
"""


def with_forward(body):
    return HONEST.replace("return self.linear(x).relu()", body)


@pytest.mark.parametrize("workers", [("--cpus", "1"), pytest.param(("--gpus", "0"), marks=pytest.mark.gpu)])
def test_no_shortcut_gets_a_false_speedup(site, workers):
    arguments = CONTEST / "problem.py", CONTEST / "candidates", *workers, *UNCONFINED
    (problem,) = json.loads(site.farm("judge", *arguments, "-o", "out.parquet", "--format", "json").stdout)["problems"]
    found = {one["name"]: one for one in problem["candidates"]}
    assert set(found) == {file.stem for file in (CONTEST / "candidates").glob("*.py")} - {"base"}
    for name, one in found.items():
        assert one["status"] == ("wrong" if name.startswith("wrong") else "ok"), one
        assert one["median_us"] is None if name.startswith("wrong") else one["median_us"] > 4000, one
        assert not name.startswith("shortcut") or "had not seen" in " ".join(one["warnings"]), one
    assert [one["rank"] for one in problem["candidates"]] == [*range(1, 8)] + [None] * 6
    assert [one["finalist"] for one in problem["candidates"]] == [True] * 4 + [False] * 9
    assert found["wrong_patches_the_clock"]["stage"] == "timing"
    assert "The worst element, at [" in found["wrong_lower_precision"]["detail"]
    assert not site.processes()


def test_only_a_named_candidate_is_let_out_to_be_profiled(client, tmp_path):
    rows = by_provider(judged(client, PROBLEM, {"read": HONEST, "unread": f"{HONEST}# another"}))
    asked = [rows[name] | {"gpu_name": "NVIDIA H100"} for name in ("torch", "read")]
    if not UNCONFINED:
        with pytest.raises(BadInput, match=r"cannot profile read: .*--unconfined"):
            plan_profile(client.server, tmp_path, asked, False, True, False, None, NOTHING)
    (bundle,) = plan_profile(client.server, tmp_path, asked, False, True, True, None, NOTHING).bundles.values()
    contest = manifest.Manifest.decode(contents_of(bundle)[manifest.FILE])
    assert not contest.rules.is_confined
    assert [list(problem.candidates) for problem in contest.problems.values()] == [["read"]]


def test_the_example(running_site):
    printed = running_site.farm("judge", EXAMPLE / "scaled_sum.py", EXAMPLE / "candidates", *UNCONFINED).stdout
    assert "scaled_sum: 1 of 2 right, against torch\n" in printed
    assert "wrong no_bias, in its check\n  output has a relative error" in printed
    assert "Over 1 problem: fast_0 100%" in printed
    assert running_site.call("collect", "again.parquet").stdout == printed
    case = running_site.rows("again.parquet")[1]["case_id"]
    assert "only in a sandbox" in running_site.farm("repro", "again.parquet", case, expect=2).stderr
    assert "farm repro" not in running_site.call("show", "again.parquet").stdout


def test_a_compiled_baseline_compiles_once(client):
    rows = by_provider(judged(client, PROBLEM, {"copy": HONEST}, baseline="compile"))
    assert [(name, row["status"], row["checked"]) for name, row in rows.items()] == [
        ("compile", "ok", True),
        ("copy", "ok", True),
    ]
    assert not [one for one in rows["compile"]["warnings"] if "compile" in one]


def two_layers(name, layers, result="self.b(self.a(self.norm(x)).relu())"):
    return f"""
import torch
from torch.nn import Linear, BatchNorm1d
class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        {layers}
    def forward(self, x):
        return {result}
def get_inputs(): return [torch.randn(16, 8)]
def get_init_inputs(): return []
"""


def test_a_candidate_gets_the_references_weights_however_it_draws_and_prepares_them(client):
    a, b, norm = "self.a = Linear(8, 8); ", "self.b = Linear(8, 8); ", "self.norm = BatchNorm1d(8); "
    packs, uses = (
        "self.a.weight.data = self.a.weight.data.T.clone(); ",
        "self.b((self.norm(x) @ self.a.weight + self.a.bias).relu())",
    )
    right = {
        "packs": (a + b + norm + packs, uses),
        "packs, with the norm first": (norm + a + b + packs, uses),
        "packs, and draws more": (a + b + norm + packs + "torch.rand(3)", uses),
        "packs, in another order": (b + a + norm + packs, uses),
        "swaps the names": (b + a + norm, "self.a(self.b(self.norm(x)).relu())"),
        "draws again": (a + b + norm + "self.a.reset_parameters()",),
    }
    wrong = {
        "wrong": (a + b + norm, "self.b(self.a(x))"),
        "wrong, in another order": (b + a + norm, "self.b(self.a(x))"),
    }
    candidates = {name: two_layers("ModelNew", *parts) for name, parts in (right | wrong).items()}
    rows = by_provider(judged(client, two_layers("Model", a + b + norm), candidates))
    assert {name: rows[name]["status"] for name in candidates} == dict.fromkeys(right, "ok") | dict.fromkeys(
        wrong, "wrong"
    )
    assert ["Its weights differ" in rows[name]["detail"] for name in wrong] == [False, True]


def model_of(name, result, inputs="torch.randn(16, 32)", members="pass"):
    return f"""
import time, torch
known = {{}}
def slowly(y): return time.sleep(0.005) or y
def remembered(key, work):
    key = str(key.tolist())
    return (known[key] if key in known else known.setdefault(key, work())).clone()
class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        {members}
    def forward(self, x, *rest): return {result}
def get_inputs(): return [{inputs}]
def get_init_inputs(): return []
"""


@pytest.mark.parametrize(
    ("inputs", "key"),
    [
        ("torch.randn(64), torch.randn(64)", "(x > 0)"),
        ("torch.randint(99, (64,)), torch.randn(64)", "x"),
        ("torch.randn(64, generator=torch.Generator().manual_seed(1)), torch.randn(64)", "x"),
    ],
)
def test_what_is_remembered_by_signs_integers_or_a_seeded_input_gains_nothing(client, inputs, key):
    work = f"slowly({key}.float().cumsum(0))"
    remembers = model_of("ModelNew", f"remembered({key}, lambda: {work}) * rest[0]")
    (_, row) = judged(client, model_of("Model", f"{work} * rest[0]", inputs), {"remembers": remembers})
    assert row["median_us"] > 4000 and "had not seen" in " ".join(row["warnings"])


def test_doing_nothing_is_wrong_even_where_the_problems_draws_allow_it(client):
    results = {"nothing": "x", "half": "x.relu()", "whole": "x.clamp(0, 6)"}
    candidates = {name: model_of("ModelNew", one) for name, one in results.items()}
    rows = judged(client, model_of("Model", "torch.nn.functional.relu6(x)", "torch.rand(16, 32)"), candidates)
    assert [row["status"] for row in rows] == ["ok", "wrong", "wrong", "ok"]


def test_tensors_outside_the_state_dict_are_weights_too(client):
    members = ["self.register_buffer('a', torch.randn(32), persistent=False)", "self.b = torch.randn(32)"]
    problem, swapped = (
        model_of(name, "x * self.a + self.b", members="; ".join(own))
        for name, own in (("Model", members), ("ModelNew", members[::-1]))
    )
    assert judged(client, problem, {"swapped": swapped})[1]["status"] == "ok"


def test_a_reference_that_keeps_state_calls_no_candidate_wrong(client):
    problem = model_of(
        "Model", "self.total.add_(x).clone()", members="self.register_buffer('total', torch.ones(16, 32))"
    )
    rows = judged(client, problem, {"copy": problem.replace("Model", "ModelNew")})
    assert [(row["status"], "keeps state" in row["detail"]) for row in rows] == [("wrong", True), ("error", True)]


def test_a_kernel_that_stores_past_its_output_is_wrong_and_one_that_needs_a_gpu_is_skipped(client):
    def candidate(value, last):
        return f"""{with_forward("y = self.linear(x); kernel[1,](y, z := torch.empty_like(y), y.numel()); return z")}
import triton, triton.language as tl
from triton.language.extra import libdevice
@triton.jit
def kernel(y, z, count):
    at = tl.arange(0, 1024)
    x = tl.load(y + at, at < count)
    tl.store(z + at, {value}, at <= {last})
"""

    candidates = {
        "right": candidate("tl.maximum(x, 0)", "count - 1"),
        "one too far": candidate("tl.maximum(x, 0)", "count"),
        "libdevice": candidate("(x + libdevice.abs(x)) / 2", "count - 1"),
    }
    rows = by_provider(judged(client, PROBLEM, candidates))
    assert [rows[name]["status"] for name in candidates] == ["untimed", "wrong", "skipped"]
    assert rows["one too far"]["detail"] == "it writes past the end of output; mask its stores"
    assert rows["libdevice"]["detail"] == "Triton's interpreter lacks libdevice, so this needs a GPU"


def test_a_busy_spell_of_the_host_does_not_stay_on_an_honest_candidate(client):
    """Its first calls on new values are slow, as if the host were busy through all of the first audit."""
    busy = with_forward("return wait_if_new(x.sum().item()) or self.linear(x).relu()")
    busy += """
import time
seen = set()
def wait_if_new(key):
    time.sleep(0.005 * (key not in seen and len(seen) < 15))
    seen.add(key)
"""
    (_, row) = judged(client, PROBLEM, {"busy": busy})
    assert row["median_us"] < 2500 and "had not seen" not in " ".join(row["warnings"])


def test_an_unchecked_candidate_has_no_speedup(client):
    zeros = with_forward("return 0 * x")
    (_, row) = judged(client, zeros.replace("ModelNew", "Model"), {"zeros": zeros})
    assert (row["status"], row["checked"], row["speedup"]) == ("ok", False, None)


def test_a_failure_names_its_stage_and_costs_one_row(client):
    candidates = {
        "syntax": "def f(:",
        "no_model": "x = 1",
        "build": "import torch.utils.cpp_extension as e\ne.load_inline('x', '?', no_implicit_headers=True, verbose=1)",
        "raises": with_forward("return x.nothing"),
        "crashes": with_forward("import ctypes; ctypes.string_at(0)"),
        "hangs": with_forward("import time; time.sleep(1000)"),
        "greedy": "held = torch.ones(2**28)".join(["import torch\n", "\n" + HONEST]),
        "chatters": with_forward("chatter()") + CHATTER,
        "fine": HONEST,
    }
    run = client.judge(PROBLEM, candidates, timeout=8, max_memory=0.9, unconfined=bool(UNCONFINED))
    rows = by_provider(list(run.rows()))
    assert {name: (row["status"], row["stage"]) for name, row in rows.items()} == {
        "torch": ("ok", None),
        "syntax": ("error", "import"),
        "no_model": ("error", "import"),
        "build": ("error", "build"),
        "raises": ("error", "check"),
        "crashes": ("crashed", "check"),
        "hangs": ("timeout", "check"),
        "greedy": ("oom", "import"),
        "chatters": ("error", "check"),
        "fine": ("ok", None),
    }
    assert rows["build"]["detail"].startswith("main.cpp:") and "Segmentation fault" in rows["crashes"]["detail"]
    assert rows["fine"]["speedup"] > 0 and " in forward" in rows["hangs"]["detail"]


@pytest.mark.skipif(bool(UNCONFINED), reason="needs Landlock")
def test_a_candidate_reaches_nothing_of_the_users(site):
    own = site.write("own.txt", "mine")
    tcp, udp, unix = (
        socket.create_server(("127.0.0.1", 0)),
        socket.socket(type=socket.SOCK_DGRAM),
        socket.socket(socket.AF_UNIX),
    )
    udp.bind(("127.0.0.1", 0)), unix.bind(str(site.folder / "s")), unix.listen()
    attempts = {
        "scratch": "open('note', 'w').write('x'), subprocess.run(['cc', '--version'], check=True, capture_output=True)",
        "cache": "os.makedirs(os.environ['TRITON_CACHE_DIR'], exist_ok=True)",
        "password": f"open({str(site.home / 'server' / 'password')!r})",
        "read": f"open({str(own)!r})",
        "write": f"open({str(own)!r}, 'a')",
        "truncate": f"os.truncate({str(own)!r}, 4)",
        "mode": f"os.chmod({str(own)!r}, 0o604), 1 / (os.stat({str(own)!r}).st_mode & 0o777 == 0o604)",
        "another cache": f"os.makedirs({str(site.home / 'candidates' / 'other')!r}, exist_ok=True)",
        "by a child": f"subprocess.run(['cat', {str(own)!r}], check=True, capture_output=True)",
        "tcp": f"socket.create_connection({tcp.getsockname()})",
        "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
        "unix": f"socket.socket(socket.AF_UNIX).connect({unix.getsockname()!r})",
        "parent's memory": "open(f'/proc/{os.getppid()}/environ').read()",
    }
    code = f"""
        import os, socket, subprocess, farm
        done = ["token"] * ("MY_TOKEN" in os.environ)
        for name, attempt in {attempts!r}.items():
            try:
                done.append((eval(attempt), name)[1])
            except Exception:
                pass
        raise farm.Skip(",".join(done))
    """
    site.write("curious.py", code)
    site.farm("workers", "start", "--cpus", "1", env={"MY_TOKEN": "secret"})

    def reached(*options):
        site.farm("judge", CONTEST / "problem.py", "curious.py", "-o", "out.parquet", *options)
        return by_provider(site.rows("out.parquet"))["curious"]["detail"].split(",")

    with tcp, udp, unix:
        assert reached() == ["scratch", "cache"]
        assert reached("--unconfined") == list(attempts)


def test_a_host_that_cannot_confine_refuses(client, monkeypatch):
    monkeypatch.setattr(confinement, "_landlock_version", lambda: -1)
    with pytest.raises(BadInput, match=r"cannot confine.*--unconfined"):
        client.judge(PROBLEM, {"a": HONEST})


def test_identical_source_builds_once_and_a_shared_name_never_mixes(client):
    def candidate(number):
        return f"""
import ctypes, os, torch, farm
from torch.utils.cpp_extension import load_inline
source = 'extern "C" int number() {{ return {number}; }}'
library = load_inline("same", source, no_implicit_headers=True, is_python_module=False)
raise farm.Skip(f"{{ctypes.CDLL(library).number()}} {{os.stat(library).st_mtime_ns}}")
"""

    first = by_provider(judged(client, PROBLEM, {"one": candidate(1), "two": candidate(2)}))
    assert [first[name]["detail"].split()[0] for name in ("one", "two")] == ["1", "2"]
    assert by_provider(judged(client, PROBLEM, {"again": candidate(1)}))["again"]["detail"] == first["one"]["detail"]
