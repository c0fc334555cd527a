"""Reading, validating and expanding a suite into trials."""
