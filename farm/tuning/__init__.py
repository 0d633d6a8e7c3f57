"""Tuning's winners in production. It needs only the standard library."""
