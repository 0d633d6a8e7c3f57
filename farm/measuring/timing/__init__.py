"""The timers, and how the GPU's records become samples."""
