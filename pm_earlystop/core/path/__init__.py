"""Truncated fits: the driver, its methods and its stopping rules."""
