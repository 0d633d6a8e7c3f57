"""Checks and times calls in the process that makes them. It needs only the standard library, torch and Triton."""
