"""Installs a source's `requirements` and runs its `build`, once on each host."""
