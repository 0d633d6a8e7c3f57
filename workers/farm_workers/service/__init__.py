"""The supervisor, and the worker that takes batches and records their results."""
