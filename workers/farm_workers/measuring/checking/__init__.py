"""Decides whether a provider does what the reference does. docs/checking.md gives the rules."""
