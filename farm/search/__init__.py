"""Chooses the configs that a search tries next."""
