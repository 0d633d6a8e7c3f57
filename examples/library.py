"""farm from Python, with or without a GPU: `python examples/library.py`."""

from pathlib import Path

import torch

import farm

# Functions in this process, in place of do_bench.
x = torch.randn(256, 1024, device="cuda" if torch.cuda.is_available() else "cpu")
functions = {
    "torch": lambda x: x.softmax(-1),
    "by hand": lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
    "other axis": lambda x: x.softmax(0),
}
for row in farm.measure(functions, x, reference="torch").to_pylist():
    print(row["provider"], row["status"], row["median_us"])

# A matrix, on workers that are started and stopped for it.
table = farm.run(Path(__file__).with_name("softmax.toml"), set={"dtype": [torch.float32], "rows": 4, "cols": [64]})
print(table.select(["provider", "param_cols", "status"]).to_pylist())

# A search: code as text, and further cases that depend on the results.
CODE = """
import torch
import farm

@farm.benchmark
def sorting(size: int):
    return farm.Inputs(torch.randn(size))

sorting.reference("torch")(lambda x: x.sort().values)
"""


def matrix(size):
    return {"bench": [{"benchmark": "sorting.py:sorting", "axes": {"size": [size]}}]}


with farm.Client() as client:
    client.start_workers()
    run = client.submit(matrix(1024), files={"sorting.py": CODE})
    for row in run.rows():
        print(row["param_size"], row["status"], row["median_us"])
        if row["status"] == "ok" and row["median_us"] < 500:
            run.extend(matrix(4 * row["param_size"]), files={"sorting.py": CODE})
    run.save("sorting.parquet")
