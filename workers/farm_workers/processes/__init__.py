"""Measuring processes: how a worker starts and drives them, and how they answer."""
