"""Labelled results: building them from arrays, storing them and summarising them."""
