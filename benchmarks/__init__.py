"""Times dabench beside a conventional training loop. Run `python -m benchmarks --help`."""
