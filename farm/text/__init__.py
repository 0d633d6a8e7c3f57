"""Spelling and escaping, for every format."""
