"""Follows cases over many runs, and finds their lasting changes. `timeline.history_of` is the way in."""
