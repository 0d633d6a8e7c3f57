"""`farm.measure`, which checks and times functions in the calling process."""
