"""Compares two sets of results, case by case."""
