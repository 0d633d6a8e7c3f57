#!/bin/sh
# The kernels' tests under compute-sanitizer: tests/sanitize.sh memcheck|racecheck [pytest's arguments]
set -eu
tool=${1:?name a tool: memcheck or racecheck}
shift
cd "$(dirname "$0")/.."

# Within one of the caching allocator's blocks, a stray access would go unseen.
[ "$tool" != memcheck ] || export PYTORCH_NO_CUDA_MEMORY_CACHING=1

# Graphs and counts of memory need that allocator, and huge inputs take too long.
left_out='graph or less_memory or calls_memory or frees or compil or benchmarks'
left_out="$left_out or two_to_the or 65535 or long_sequence and not spans or fill_the_card"

# Leaving out torch's C++ kernels saves time. cuBLAS's stay in: under racecheck, one that is left out crashes.
# Calls to the driver are not checked, since importing CUDA's bindings probes for functions that it lacks.
exec compute-sanitizer --tool "$tool" --target-processes application-only --error-exitcode 1 --report-api-errors no \
    --kernel-name-exclude kns=_Z python -m pytest tests/kernels -k "not ($left_out)" "$@"
