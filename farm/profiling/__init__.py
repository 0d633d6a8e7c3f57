"""Hardware counters, from Nsight Compute."""
