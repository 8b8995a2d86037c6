"""Raking tables and survey weights."""
