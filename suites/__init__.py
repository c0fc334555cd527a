"""The suites that ship with dabench."""
