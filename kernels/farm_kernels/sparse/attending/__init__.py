"""Fused attention: tiles on tensor cores, and then the scattered entries by gathering."""
