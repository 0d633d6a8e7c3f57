"""Where a file's numbers came from: hardware, versions and settings."""

import pyarrow as pa
import pyarrow.compute as pc

from farm.results.reading import ResultFile, distinct, values_of
from farm.text.words import figure, some_of

_NAMES = {
    "gpu_name": "GPU",
    "gpu_uuid": "Cards",
    "host": "Hosts",
    "driver_version": "Driver",
    "cuda_version": "CUDA",
    "torch_version": "torch",
    "triton_version": "Triton",
    "python_version": "Python",
    "farm_version": "farm",
    "timer": "Timer",
    "cache": "Cache",
    "git_commit": "Commit",
    "run_id": "Run",
}
_RANGES = {
    "sm_clock_mhz": ("SM clock", "MHz"),
    "card_gbps": ("Measured bandwidth", "GB/s"),
    "card_tflops": ("Measured compute", "TFLOP/s"),
}


def facts_of(file: ResultFile) -> dict[str, str]:
    """Only what the file records."""
    facts = {name: some_of(distinct([file], column), 8) for column, name in _NAMES.items()}
    for column, (name, unit) in _RANGES.items():
        if values := set(filter(None, values_of(file.table, column))):
            facts[name] = f"{'–'.join(dict.fromkeys(map(figure, (min(values), max(values)))))} {unit}"
    facts["Started"] = started(file)
    facts["Overrides"] = file.metadata("overrides").removeprefix("[]")
    return {name: text for name, text in facts.items() if text}


def started(file: ResultFile) -> str:
    first = pc.min(file.table["started_at"]).cast(pa.timestamp("us")).as_py()
    return f"{first:%Y-%m-%d %H:%M} UTC" if first else ""
