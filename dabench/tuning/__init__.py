"""Searching methods' options, with ordinary trials on the ordinary workers."""

from pathlib import Path

DEFAULT_BUDGET = 16
SEARCH_RESULTS = Path("results/tuning")
"""Apart from results/runs, whose tables every candidate would otherwise join."""
