#!/bin/sh
# The kernels' tests under compute-sanitizer: tests/sanitize.sh memcheck|racecheck [pytest's arguments]
set -eu
tool=${1:?name a tool: memcheck or racecheck}
shift
cd "$(dirname "$0")/.."

# Within one of the caching allocator's blocks, a stray access would go unseen.
[ "$tool" != memcheck ] || export PYTORCH_NO_CUDA_MEMORY_CACHING=1

# Graphs and counts of memory need that allocator, and huge inputs take too long.
left_out='graph or memory or compil or two_to_the or 65535 or long_sequence or fill_the_card or benchmarks'

# torch's and cuBLAS's kernels are not checked. Ours are the ones with plain C names.
exec compute-sanitizer --tool "$tool" --target-processes all --error-exitcode 1 \
    --kernel-name-exclude kns=_Z --kernel-name-exclude kns=nvjet --kernel-name-exclude kns=xmma \
    python -m pytest tests/kernels -k "not ($left_out)" "$@"
