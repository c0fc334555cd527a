"""Metrics and selection rules, on arrays."""
