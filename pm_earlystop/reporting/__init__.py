"""The case-study report."""
