"""`farm capture`: records the operators that a program calls, and replays them as benchmarks."""
