from triton.testing import Benchmark, perf_report


@perf_report(Benchmark(["n"], [1, 2], "factor", [2, 3], ["twice", "thrice"], "multiples", {}, ylabel="GB/s"))
def multiples(n, factor):
    return n * factor
