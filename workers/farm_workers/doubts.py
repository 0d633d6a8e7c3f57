"""The warnings that follow from a case's finished samples."""

import statistics

from msgspec.structs import replace

from farm.records import Measure, Result
from farm_workers import sampling, warning_texts
from farm_workers.measuring.protocol import Ceiling

# A kernel that only reads or writes can beat a copy, and one on sparse or constant data can beat a product.
_BANDWIDTH_MARGIN = 1.25
_MATRIX_RATE_MARGIN = 1.4
_HOST_MARGIN = 1.25
_MOSTLY = 0.75


def with_doubts(result: Result, measure: Measure, copy: Ceiling | None, product: Ceiling | None) -> Result:
    median_us, host_us = statistics.median(result.samples_us), result.host_us or 0.0
    is_on_gpu = result.peak_memory_bytes is not None
    was_held = result.timer in ("gpu", "events") and warning_texts.WAITS_FOR_GPU not in result.warnings
    # Reads may come from a warm cache, and writes may still be in it when the call ends.
    moved = (result.bytes or 0) - copy.l2_bytes if copy else 0
    noisy = warning_texts.NOISY_SCRIPT if result.values else warning_texts.NOISY
    found = {
        noisy: sampling.is_noisy(list(result.samples_us), measure),
        warning_texts.LAUNCH_BOUND: was_held and host_us > _HOST_MARGIN * median_us,
        warning_texts.MOSTLY_HOST: result.timer == "wall" and is_on_gpu and host_us > _MOSTLY * median_us,
        warning_texts.ABOVE_BANDWIDTH: copy and moved > _BANDWIDTH_MARGIN * copy.rate * 1e3 * median_us,
        warning_texts.ABOVE_MATRIX_RATE: product
        and (result.flops or 0) > _MATRIX_RATE_MARGIN * product.rate * 1e6 * median_us,
    }
    return replace(
        result,
        warnings=(*result.warnings, *(warning for warning, holds in found.items() if holds)),
        card_gbps=round(copy.rate, 1) if copy else None,
        card_tflops=round(product.rate, 2) if product else None,
    )
