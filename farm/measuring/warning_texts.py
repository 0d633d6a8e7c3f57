"""Reasons to doubt a row, each with what to do. They hold no figures, so that equal ones can be listed once."""

THROTTLED = (
    "it leads a rival that ran at a lower clock, since power or heat throttled the card, and would not at the same "
    "clock; see sm_clock_mhz, and lower max_time"
)
HALF_CLOCK = (
    "heat or power held the card below half of its best clock, so its time is far too long; see sm_clock_mhz, and "
    "check the card's cooling and power limit with nvidia-smi -q"
)
SLOWER_FROM_OUTSIDE = (
    "on values that it had not seen, it took much longer than its own process said, so its time is that of those "
    "calls, with the host's; it may remember answers, act otherwise when it is timed, or be bound by launches"
)
OTHER_PROCESS = "another process was using the card; find it with nvidia-smi, end it, and run this again"
NOISY = "it is noisy, so its median is not known to the precision asked; a matrix can raise max_samples and max_time"
NOISY_SCRIPT = "it is noisy, so its median is known only roughly; as a farm benchmark it could take more samples"
OWN_CALLS = (
    "the --timed-by function's calls take far longer or shorter than when they are simply repeated, as if it resets "
    "something or never warms up; these are its own calls, by the host's clock"
)
SEVERAL_WAYS = (
    "the --timed-by function passes arguments of several sizes or values; this is the time with those that it passed "
    "most often, and calls_us has them all"
)
TOO_MANY_WAYS = (
    "the --timed-by function passes arguments of too many sizes or values for all to be timed; name a function that "
    "times one of them"
)
WITH_BACKWARD = (
    "the --timed-by function runs backward passes, so this is the time of the call and of one backward pass through "
    "its output; to time something else, give that to do_bench"
)
CHANGES_INPUTS = (
    "it changes its inputs, so they were restored before each sample; if that is not meant, write to a new tensor"
)
ABOVE_BANDWIDTH = "its gbps is above what the card can do; check the benchmark's bytes, and that it does all the work"
ABOVE_MATRIX_RATE = (
    "its tflops is above what the card can do; check the benchmark's flops, and that it does all the work"
)
WAITS_FOR_GPU = (
    "it waits for the GPU during the call (as .item() does), or launches more than the stream can queue, "
    "so its time includes gaps left by the host, and without them it might win; keep such values on the GPU"
)
STREAM_DOES_NOT_WAIT = (
    "it uses a stream that does not wait for the current one, so only its busy time was counted, and the cache was "
    "not set for it; call wait_stream first"
)
COMPILES_LATE = (
    "it compiled after its first call, so that round of samples was taken again; keep what specialises its kernels "
    "the same from call to call"
)
KEEPS_COMPILING = (
    "it compiles again and again, so its samples may include compilation; keep what specialises its kernels the same "
    "from call to call"
)
NO_RECORDS = (
    "the profiler gave no usable records, so CUDA events timed it; they add about 3 µs and miss side streams. "
    "Stop other profilers, and see `farm doctor`"
)
NOT_CAPTURED = (
    "it cannot be captured in a CUDA graph, so the gpu timer timed it; a captured call must not wait for the GPU. "
    "`farm workers logs` has the error"
)
NO_COMPILE_HOOKS = (
    "this version of Triton lacks a hook that farm needs to compile ahead, so kernels compiled in line; upgrade farm"
)
CONSTANT_ANSWER = (
    "not checked, because the reference gives the same answer, or only noise, for every draw of the inputs, "
    "so a constant would pass; draw inputs that the answer depends on"
)
FIXED_INPUTS = (
    "not checked, because farm found no other inputs that change the reference's answer, so a constant would pass; "
    "draw them with torch's random functions"
)
LAX_COMPARE = "not checked, because compare accepts the answer to other inputs too; see that it returns its verdict"
LAX_TOLERANCE = "not checked, because the tolerance is so wide that the answer to other inputs would pass"
ONLY_NAN = "not checked, because the reference gives nothing but NaN; scale the inputs, or mend the reference"
NO_ANSWER = "not checked, because the reference returns no tensor and changes no input"
COARSE_TRUTH = (
    "the reference ran out of memory on finer inputs, so this was checked against it as it is; "
    "a smaller case gets the full check"
)
