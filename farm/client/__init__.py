"""The library that the commands call: runs, workers, and measuring in the calling process."""
