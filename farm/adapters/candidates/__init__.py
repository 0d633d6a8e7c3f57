"""Judging code that nobody has read. A measuring process keeps the truth, and each candidate runs in a sandbox."""
