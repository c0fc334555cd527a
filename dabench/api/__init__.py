"""What a plugin author sees. Import these names from `dabench`."""
